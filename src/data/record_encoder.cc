// Plain text gets an end token, and records with answers get the marks of marked_ids.h.

#include "data/record_encoder.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "data/read/corpus.h"

namespace grappe {
namespace {

EndTokens end_tokens_of(const Tokenizer& tokenizer, const TokenizerSetup& encoding) {
  const auto text_of = [&](int32_t id) {
    const auto added = tokenizer.added_tokens().find(id);
    return added != tokenizer.added_tokens().end() ? added->second
                                                   : std::string(tokenizer.bytes_of(id));
  };
  EndTokens tokens{.end = text_of(encoding.end_id)};
  for (const int32_t id : encoding.stop_ids) {
    if (std::string text = text_of(id); !text.empty()) tokens.stop.push_back(std::move(text));
  }
  for (const auto& [id, text] : tokenizer.added_tokens()) {
    if (tokenizer.is_special(id)) tokens.special.push_back(text);
  }
  return tokens;
}

void check_utf8(std::string_view text) {
  if (find_invalid_utf8(text)) reject_record("{}", kNotUtf8);
}

}  // namespace

void RecordStats::add(const RecordStats& later) {
  for (const auto count :
       {&RecordStats::records, &RecordStats::empty, &RecordStats::marked_bad,
        &RecordStats::continued, &RecordStats::broken, &RecordStats::lost_context}) {
    this->*count += later.*count;
  }
  if (first_broken.empty()) first_broken = later.first_broken;
  if (first_lost_context.empty()) first_lost_context = later.first_lost_context;
  longest = std::max(longest, later.longest);
  largest_id = std::max(largest_id, later.largest_id);
}

void reject_broken(std::string_view location_and_problem) {
  // Skipping every line with an accent does not fix a wrong encoding.
  if (location_and_problem.ends_with(kNotUtf8)) {
    reject("{}. Only if the file is damaged, set data.skip_broken = true to leave out such parts",
           location_and_problem);
  }
  reject("{}{} To leave out such records, set data.skip_broken = true", location_and_problem,
         location_and_problem.ends_with('?') ? "" : ".");
}

void RecordEncoder::encode(Record& record, const RecordFile& file, std::vector<int32_t>& ids,
                           RecordStats& tally) {
  json_.parse(record, file.options);
  if (!record.problem.empty()) return count_broken(record, file.path, record.problem, tally);
  const size_t first = ids.size();
  try {
    if (rules_.has_answers) {
      encode_answers(record, file, ids, tally);
    } else {
      encode_text(record, file, ids, tally);
    }
  } catch (const RecordError& error) {
    return count_broken(record, file.path, error.what(), tally);
  }
  tally.records += record.ends_text ? 1 : 0;
  for (const int32_t id : std::span(ids).subspan(first))
    tally.largest_id = std::max<int64_t>(tally.largest_id, id & kMaxTokenId);
}

void RecordEncoder::count_broken(const Record& record, const Path& file, std::string_view problem,
                                 RecordStats& tally) const {
  std::string bytes = fmt::format("{}: {}", place_of(record, file), problem);
  const std::string message = take_characters(bytes, true);
  if (!rules_.skips_broken) reject_broken(message);
  tally.add({.broken = 1, .first_broken = message});
}

// In a text file, each invalid line counts as one broken record.
std::string RecordEncoder::valid_lines(std::string_view text, Record& record, const Path& file,
                                       RecordStats& tally) const {
  std::string kept;
  for (; !text.empty(); ++record.line) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    text.remove_prefix(line.size());
    if (find_invalid_utf8(line)) {
      count_broken(record, file, kNotUtf8, tally);
    } else {
      kept += line;
    }
  }
  return kept;
}

bool RecordEncoder::is_whitespace(int32_t id) const {
  return !tokenizer_->is_special(id) &&
         tokenizer_->bytes_of(id).find_first_not_of(" \t\r\n") == std::string_view::npos;
}

void RecordEncoder::encode_text(Record& record, const RecordFile& file, std::vector<int32_t>& ids,
                                RecordStats& tally) {
  const auto messages =
      file.names.text.empty() ? messages_field(record, file.names, json_) : std::nullopt;
  if (messages && record.has(*messages)) {
    reject_record(
        "this is a conversation among records of plain text. List the two kinds as separate "
        "sources in "
        "data.train, or set data.field = \"text\" to train on the text alone");
  }
  const bool is_null = !record.document && !record.has(file.names.text_field());
  std::string text = take_text(record, file.names);
  const auto is_text_file = [&] { return corpus_format(file.path) == CorpusFormat::text; };
  if (record.json.empty() && find_invalid_utf8(text)) {
    if (!is_text_file()) reject_record("{}", kNotUtf8);
    text = valid_lines(text, record, file.path, tally);
  }
  const bool is_empty = record.starts_text && record.ends_text && text.empty();
  tally.empty += is_empty ? 1 : 0;
  if (is_empty && (is_null || is_text_file())) return;

  const auto first = std::ssize(ids);
  tokenizer_->encode(text, ids, {record.starts_text, record.ends_text});
  if (!record.ends_text) return;
  // The text may already end with the end token, and the tokenizer may add one. Keep only one.
  const auto tail = std::find_if_not(ids.rbegin(), ids.rend() - first, [&](int32_t id) {
    return id == encoding_.end_id || is_whitespace(id);
  });
  const bool has_only_leading_ids = is_empty && !tokenizer_->leading_ids().empty();
  if (!has_only_leading_ids)
    ids.erase(std::find(tail.base(), ids.end(), encoding_.end_id), ids.end());
  ids.push_back(encoding_.end_id);
}

void RecordEncoder::encode_answers(const Record& record, const RecordFile& file,
                                   std::vector<int32_t>& ids, RecordStats& tally) {
  if (is_marked_bad(record, file.names)) {
    ++tally.marked_bad;
    return;
  }
  const RecordKind kind = kind_of(record, file.names, json_);
  Documents documents;
  bool loses_context = false;
  if (rules_.has_pairs != (kind == RecordKind::preference)) {
    reject_record("the first record {} \"chosen\" and \"rejected\", and this has: {}",
                  rules_.has_pairs ? "had" : "was no pair of", record.all_fields);
  }
  if (rules_.has_pairs) {
    documents = encode_pair(record, file.names, loses_context);
  } else if (kind == RecordKind::ids) {
    documents = marked_documents(record, rules_.vocabulary, json_);
  } else {
    const bool has_template = !encoding_.chat.source.empty();
    const Example example = example_of(record, kind, file.names, has_template, json_);
    if (!tokenizer_) reject_record("the first record had input_ids, and this has none");
    documents = encode_example(example, loses_context);
  }
  if (loses_context)
    tally.add({.lost_context = 1, .first_lost_context = place_of(record, file.path)});

  const size_t before = ids.size();
  for (std::vector<int32_t>& document : documents) {
    if (document.empty()) continue;
    const bool is_continued = kind != RecordKind::ids && ids.size() > before;
    document[0] = (document[0] & kMaxTokenId) | (is_continued ? kContinuedMarks : kFirstMark);
    const auto reversed = std::views::reverse(document);
    const std::ptrdiff_t size = reversed.end() - std::ranges::find_if(reversed, is_trained);
    if (size == 0) continue;
    tally.longest = std::max(tally.longest, size);
    tally.continued += is_continued && !rules_.has_pairs ? 1 : 0;
    ids.insert(ids.end(), document.begin(), document.end());
  }
  tally.empty += ids.size() == before ? 1 : 0;
}

RecordEncoder::Documents RecordEncoder::encode_example(const Example& example,
                                                       bool& loses_context) {
  const auto* completion = std::get_if<Completion>(&example);
  return completion ? encode_completion(*completion)
                    : encode_conversation(std::get<Conversation>(example), loses_context);
}

// As in TRL, both answers begin at the same token, and take all that the template puts after it.
// Returns nothing if an answer is empty, or both are the same.
RecordEncoder::Documents RecordEncoder::encode_pair(const Record& record, const FieldNames& names,
                                                    bool& loses_context) {
  Documents both;
  std::ptrdiff_t answer = PTRDIFF_MAX;
  for (const Example& example : pair_of(record, names, !encoding_.chat.source.empty(), json_)) {
    Documents texts = encode_example(example, loses_context);
    if (texts.size() > 1)
      reject_record("an answer has several turns, and the chat template shortens the earlier ones");
    if (texts.empty()) return {};
    const std::vector<int32_t>& ids = both.emplace_back(std::move(texts[0]));
    if (ids.size() < 2 || std::ranges::none_of(ids, is_trained)) return {};
    answer = std::min(answer, std::ranges::find_if(ids, is_trained) - ids.begin());
  }
  for (std::vector<int32_t>& ids : both) {
    for (int32_t& id : std::span(ids).subspan(answer)) id |= kTrainedMark;
  }
  return both[0] == both[1] ? Documents() : both;
}

// The prompt and the answer are encoded as one text, as the model will see them. The answer begins
// at the first id that differs from the ids of the prompt alone.
RecordEncoder::Documents RecordEncoder::encode_completion(const Completion& completion) {
  check_utf8(completion.prompt);
  check_utf8(completion.answer);
  if (completion.answer.empty()) return {};
  std::vector<int32_t> prompt;
  std::vector<int32_t> whole;
  tokenizer_->encode(completion.prompt, prompt, {.end = false});
  tokenizer_->encode(completion.prompt + completion.answer, whole, {.end = false});
  const std::ptrdiff_t answer = std::ranges::mismatch(whole, prompt).in1 - whole.begin();
  const auto last = std::find_if_not(whole.rbegin(), whole.rend() - answer,
                                     [&](int32_t id) { return is_whitespace(id); });
  const bool is_ended = last != whole.rend() - answer &&
                        (*last == encoding_.end_id || encoding_.stop_ids.contains(*last));
  if (!is_ended) whole.push_back(encoding_.end_id);
  for (int32_t& id : std::span(whole).subspan(answer)) id |= kTrainedMark;
  return {std::move(whole)};
}

RecordEncoder::Documents RecordEncoder::encode_conversation(const Conversation& conversation,
                                                            bool& loses_context) {
  if (encoding_.chat.source.empty()) {
    reject(
        "the data holds conversations, and {} has no chat template. Set data.chat_template to a "
        "Jinja file, or to a model that has one, such as this one's instruction-tuned version. "
        "`grappe init` writes a plain template",
        encoding_.chat.origin);
  }
  if (!chat_) {
    chat_.emplace(encoding_.chat);
    end_tokens_ = end_tokens_of(*tokenizer_, encoding_);
  }
  Documents documents;
  for (auto& [text, spans, text_loses_context] : trained_texts(conversation, *chat_, end_tokens_)) {
    check_utf8(text);
    loses_context = loses_context || text_loses_context;
    std::vector<int32_t>& ids = documents.emplace_back(tokenizer_->encode_with_spans(text, spans));
    for (const Range span : spans) {
      for (int64_t i = span.begin; i < span.end; ++i) ids[i] |= kTrainedMark;
    }
  }
  return documents;
}

}  // namespace grappe
