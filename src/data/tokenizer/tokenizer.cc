// Text is split at added tokens, normalized, pre-tokenized, and then encoded with BPE.

#include "data/tokenizer/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace grappe {
namespace {

// Accepts only the decoders that map byte-level or SentencePiece tokens to bytes, as bytes_of does.
void check_decoder(const Json& decoder, std::string_view origin) {
  for (const Json& part : member(decoder, "decoders")) check_decoder(part, origin);
  const auto type = member_or<std::string>(decoder, "type", "ByteLevel");
  for (const char* known :
       {"Sequence", "ByteLevel", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}) {
    if (type == known) return;
  }
  reject("{}: the decoder {} is not supported", origin, type);
}

// Appends the tokens' ids, and calls between(text, start) for what lies around them.
template <class Between>
void split_at(const AddedTokens& tokens, std::string_view text, Start start,
              std::vector<int32_t>& ids, const Between& between) {
  for (size_t done = 0; done < text.size(); start = Start::of_piece) {
    const std::optional<AddedTokens::Match> match = tokens.find(text, done);
    const size_t end = match ? match->begin : text.size();
    if (end > done) between(text.substr(done, end - done), start);
    if (!match) return;
    ids.push_back(match->id);
    done = match->end;
  }
}

}  // namespace

Tokenizer Tokenizer::parse(std::string_view json, std::string_view origin) {
  return reading_json(origin, [&] { return Tokenizer(parse_json(json, origin), origin); });
}

Tokenizer::Tokenizer(const Json& json, std::string_view origin)
    : normalizer_(member(json, "normalizer"), origin),
      pre_tokenizer_(member(json, "pre_tokenizer"), origin),
      bpe_(std::make_shared<Vocabulary>(json.at("model"), pre_tokenizer_.is_byte_level(), origin)) {
  read_added_tokens(member(json, "added_tokens"), origin);
  read_post_processor(member(json, "post_processor"), origin);
  check_decoder(member(json, "decoder"), origin);
}

void Tokenizer::read_added_tokens(const Json& tokens, std::string_view origin) {
  const auto added = std::make_shared<Added>();
  for (const Json& token : tokens) {
    const int32_t id = read_token_id(token.at("id"), origin);
    added->text_by_id[id] = token.at("content");
    const std::string& text = added->text_by_id[id];
    const auto flag = [&](const char* option) { return member_or(token, option, false); };
    if (flag("special")) added->special_ids.insert(id);
    std::string storage;
    const bool is_normalized = flag("normalized");
    AddedTokens& matcher = is_normalized ? added->normalized : added->raw;
    matcher.add(
        {.text = is_normalized ? std::string(normalizer_.apply(text, false, storage)) : text,
         .id = id,
         .strips_left = flag("lstrip"),
         .strips_right = flag("rstrip"),
         .is_single_word = flag("single_word")});
  }
  added_ = added;
  for (int32_t id = 0; id < size(); ++id) added->size_by_id.push_back(bytes_of(id).size());
}

void Tokenizer::read_post_processor(const Json& processor, std::string_view origin) {
  if (processor.is_null()) return;
  const std::string type = processor.at("type");
  if (type == "Sequence") {
    for (const Json& part : processor.at("processors")) read_post_processor(part, origin);
  } else if (type == "TemplateProcessing") {
    std::vector<int32_t> leading;
    std::vector<int32_t>* side = &leading;
    for (const Json& item : processor.at("single")) {
      if (item.contains("Sequence")) {
        side = &trailing_ids_;
        continue;
      }
      const std::string name = item.at("SpecialToken").at("id");
      for (const Json& id : processor.at("special_tokens").at(name).at("ids")) {
        side->push_back(read_token_id(id, origin));
      }
    }
    leading_ids_.insert(leading_ids_.begin(), leading.begin(), leading.end());
  } else if (type != "ByteLevel") {  // which changes only offsets
    reject("{}: the post-processor {} is not supported", origin, type);
  }
}

void Tokenizer::encode_between_added(std::string_view raw, Start start, std::vector<int32_t>& ids) {
  const PreTokenizer::WordSink encode_word = [&](std::string_view word) { bpe_.encode(word, ids); };
  std::string storage;
  const std::string_view normalized = normalizer_.apply(raw, start == Start::within_piece, storage);
  split_at(added_->normalized, normalized, start, ids,
           [&](std::string_view plain, Start at) { pre_tokenizer_.split(plain, at, encode_word); });
}

int64_t Tokenizer::size_of(std::span<const int32_t> ids) const {
  int64_t bytes = 0;
  for (const int32_t id : ids) bytes += added_->size_by_id[id];
  return bytes;
}

std::vector<int32_t> Tokenizer::encode_with_spans(std::string_view text, std::span<Range> spans) {
  struct Piece {
    Range bytes;
    Range tokens;
    bool is_added;
  };
  std::vector<int32_t> ids;
  std::vector<Piece> pieces;
  const auto end_piece = [&](size_t end, bool is_added) {
    const Piece last = pieces.empty() ? Piece() : pieces.back();
    pieces.push_back({.bytes = {last.bytes.end, static_cast<int64_t>(end)},
                      .tokens = {last.tokens.end, std::ssize(ids)},
                      .is_added = is_added});
  };
  for (size_t done = 0; done < text.size();) {
    const std::optional<AddedTokens::Match> match = added_->raw.find(text, done);
    const size_t end = match ? match->begin : text.size();
    if (end > done) {
      encode_between_added(text.substr(done, end - done),
                           done == 0 ? Start::of_text : Start::of_piece, ids);
      end_piece(end, false);
    }
    if (!match) break;
    ids.push_back(match->id);
    done = match->end;
    end_piece(done, true);
  }

  // Returns the token that contains a byte offset, or an empty range if it lies between two tokens.
  const auto locate = [&](int64_t at) -> Range {
    const auto piece =
        std::ranges::upper_bound(pieces, at, {}, [](const Piece& each) { return each.bytes.end; });
    if (piece == pieces.end()) return {std::ssize(ids), std::ssize(ids)};
    const auto [bytes, tokens, is_added] = *piece;
    if (at == bytes.begin) return {tokens.begin, tokens.begin};
    if (is_added) return tokens;
    // Counted from the end, since a space may have been put in front.
    int64_t rest = bytes.end - at;
    if (size_of(std::span(ids).subspan(tokens.begin, tokens.size())) != bytes.size()) {
      std::vector<int32_t> normalized;
      encode_between_added(text.substr(at, rest), Start::within_piece, normalized);
      rest = size_of(normalized);
    }
    int64_t token = tokens.end;
    while (rest > 0 && token > tokens.begin) {
      --token;
      rest -= added_->size_by_id[ids[token]];
    }
    return {token, rest < 0 ? token + 1 : token};
  };
  for (Range& span : spans)
    span = span.empty() ? Range() : Range{locate(span.begin).begin, locate(span.end).end};
  return ids;
}

void Tokenizer::encode(std::string_view text, std::vector<int32_t>& ids, TextEnds ends) {
  const std::ptrdiff_t first = std::ssize(ids);
  split_at(added_->raw, text, ends.start ? Start::of_text : Start::within_piece, ids,
           [&](std::string_view raw, Start start) { encode_between_added(raw, start, ids); });
  const auto own = ids.begin() + first;
  const bool lacks_leading_ids =
      ends.start &&
      std::ranges::mismatch(leading_ids_, std::span(own, ids.end())).in1 != leading_ids_.end();
  if (lacks_leading_ids) ids.insert(own, leading_ids_.begin(), leading_ids_.end());
  if (ends.end) ids.insert(ids.end(), trailing_ids_.begin(), trailing_ids_.end());
}

// Tries only single spaces and line ends, and tests each by encoding the text around it with and
// without the cut.
size_t Tokenizer::find_cut(std::string_view text) {
  constexpr size_t kMargin = 256;
  const auto is_visible = [&](size_t at) { return static_cast<unsigned char>(text[at]) > ' '; };
  int tries = 64;
  for (size_t at = text.size() - std::min(text.size(), kMargin); at > kMargin && tries > 0; --at) {
    if ((text[at] != ' ' && text[at] != '\n') || !is_visible(at - 1) || !is_visible(at + 1))
      continue;
    size_t begin = at - kMargin;
    size_t end = at + kMargin - 1;
    while (continues_character(text[begin])) ++begin;
    while (continues_character(text[end])) --end;
    const std::string_view around = text.substr(begin, end - begin);
    const size_t cut = text[at] == ' ' ? at : at + 1;
    // Any cut will do in a text that is going to be refused.
    if (find_invalid_utf8(around) || is_safe_cut(around, cut - begin)) return cut;
    --tries;
  }
  return 0;
}

bool Tokenizer::is_safe_cut(std::string_view text, size_t cut) {
  constexpr TextEnds kMiddle{.start = false, .end = false};
  std::vector<int32_t> whole;
  std::vector<int32_t> parts;
  encode(text, whole, kMiddle);
  encode(text.substr(0, cut), parts, kMiddle);
  encode(text.substr(cut), parts, kMiddle);
  return parts == whole;
}

int64_t Tokenizer::size() const {
  const int64_t added = added_->text_by_id.empty() ? 0 : added_->text_by_id.rbegin()->first + 1;
  return std::max(added, std::ssize(bpe_.vocabulary().bytes_by_id()));
}

std::string_view Tokenizer::bytes_of(int32_t id) const {
  if (const auto found = added_->text_by_id.find(id); found != added_->text_by_id.end())
    return found->second;
  const std::vector<std::string>& bytes = bpe_.vocabulary().bytes_by_id();
  return id >= 0 && id < std::ssize(bytes) ? bytes[id] : std::string_view();
}

std::optional<int32_t> Tokenizer::find(std::string_view token) const {
  for (auto id = static_cast<int32_t>(size() - 1); id >= 0 && !token.empty(); --id) {
    if (bytes_of(id) == token) return id;
  }
  return std::nullopt;
}

}  // namespace grappe
