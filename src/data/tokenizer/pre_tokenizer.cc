// Each step splits the pieces of the step before it, recursively, and the last emits the words.

#include "data/tokenizer/pre_tokenizer.h"

#include <utility>

#include "base/text.h"
#include "data/tokenizer/vocabulary.h"

namespace grappe {

PreTokenizer::PreTokenizer(const Json& description, std::string_view origin) {
  if (!description.is_null()) add_steps(description, origin);
}

void PreTokenizer::add_steps(const Json& description, std::string_view origin) {
  constexpr size_t kMaxPreTokenizers = 64;
  const std::string type = description.at("type");
  if (is_byte_level_)
    reject("{}: the pre-tokenizer {} after ByteLevel is not supported", origin, type);
  if (steps_.size() == kMaxPreTokenizers)
    reject("{}: over {} pre-tokenizers", origin, kMaxPreTokenizers);
  if (type == "Sequence") {
    for (const Json& part : description.at("pretokenizers")) add_steps(part, origin);
    return;
  }
  Step step;
  bool is_literal = false;
  if (type == "ByteLevel") {
    is_byte_level_ = true;
    if (member_or(description, "add_prefix_space", true)) step.adds_space_up_to = Start::of_piece;
    if (member_or(description, "use_regex", true)) step.expression = kGpt2Pattern;
  } else if (type == "Metaspace" && description.at("replacement") == Json(kSpaceMark)) {
    step.space = kSpaceMark;
    const auto scheme = member_or<std::string>(description, "prepend_scheme", "always");
    if (scheme != "never" && member_or(description, "add_prefix_space", true))
      step.adds_space_up_to = scheme == "first" ? Start::of_text : Start::of_piece;
    if (member_or(description, "split", true)) step.expression = "▁[^▁]*";
  } else if (type == "Digits") {
    step.expression = member_or(description, "individual_digits", false) ? "\\p{N}" : "\\p{N}+";
  } else if (type == "Split") {
    const Json& behavior = description.at("behavior");
    const bool is_inverted = member_or(description, "invert", false);
    step.drops_gaps = behavior == "Removed" && is_inverted;
    step.joins_gap_before = behavior == "MergedWithPrevious" && !is_inverted;
    if (behavior != "Isolated" && !step.drops_gaps && !step.joins_gap_before) {
      reject("{}: a Split pre-tokenizer with behavior {} is not supported", origin,
             to_text(behavior));
    }
    is_literal = description.at("pattern").contains("String");
    step.expression = description.at("pattern").at(is_literal ? "String" : "Regex");
  } else {
    reject(
        "{}: the pre-tokenizer {} is not supported. Tokenize elsewhere, and train on a .npy file",
        origin, type);
  }
  if (!step.expression.empty()) step.pattern.emplace(step.expression, is_literal, origin);
  if (step.pattern || step.adds_space_up_to || step.space != " ") steps_.push_back(std::move(step));
}

std::vector<std::string> PreTokenizer::patterns() const {
  std::vector<std::string> expressions;
  for (const Step& step : steps_) {
    if (step.pattern) expressions.push_back(step.expression);
  }
  return expressions;
}

void PreTokenizer::split_from(size_t index, std::string_view text, Start start,
                              const WordSink& sink) {
  if (index == steps_.size()) return sink(text);
  Step& step = steps_[index];
  std::string changed;
  if (step.space != std::string_view(" ")) {
    changed = replaced(text, " ", step.space);
    text = changed;
  }
  if (start <= step.adds_space_up_to && !text.starts_with(step.space)) {
    changed = std::string(step.space).append(text);
    text = changed;
  }
  const auto pass_on = [&](std::string_view piece) {
    if (piece.empty()) return;
    const Start piece_start = std::exchange(start, Start::of_piece);
    split_from(index + 1, piece, piece_start, sink);
  };
  size_t done = 0;
  while (step.pattern && done < text.size()) {
    const std::optional<std::string_view> match = step.pattern->find(text, done);
    if (!match) break;
    const size_t begin = match->data() - text.data();
    if (step.joins_gap_before) {
      pass_on(text.substr(done, begin + match->size() - done));
    } else {
      if (!step.drops_gaps) pass_on(text.substr(done, begin - done));
      pass_on(*match);
    }
    done = begin + match->size();
  }
  if (!step.drops_gaps) pass_on(text.substr(done));
}

}  // namespace grappe
