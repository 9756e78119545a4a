// Turns each record into token ids: plain text, a prompt with its completion, or a conversation.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json.h"
#include "data/chat/example.h"
#include "data/chat/trained_text.h"
#include "data/marked_ids.h"
#include "data/tokenizer/tokenizer.h"

namespace grappe {

// Statistics of the records that were encoded or skipped.
struct RecordStats {
  int64_t records = 0;  // that were read to their end
  int64_t empty = 0;    // empty texts, or answers with no tokens
  int64_t marked_bad = 0;
  int64_t continued = 0;  // texts of conversations beyond their first
  int64_t broken = 0;
  std::string first_broken{};  // its location and its problem
  int64_t lost_context = 0;    // conversations of which the template drops some context
  std::string first_lost_context{};
  int64_t longest = 0;  // tokens in the longest record with an answer, up to its last target
  int64_t largest_id = 0;

  void add(const RecordStats& later);

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RecordStats, records, empty, marked_bad, continued, broken,
                                 first_broken, lost_context, first_lost_context, longest,
                                 largest_id)
};

// How text becomes ids.
struct TokenizerSetup {
  std::string tokenizer_json{};  // empty if the records are pre-tokenized
  std::string origin{};
  int32_t end_id = 0;
  std::set<int32_t> stop_ids{};
  ChatFormat chat{};
};

struct EncodingRules {
  bool has_answers = false;
  bool has_pairs = false;
  bool skips_broken = false;
  int64_t vocabulary = 0;  // pre-tokenized ids must be below this
};

struct RecordFile {
  Path path;
  FieldNames names{};
  ReadOptions options{};
};

[[noreturn]] void reject_broken(std::string_view location_and_problem);

// Each thread needs its own.
class RecordEncoder {
 public:
  // Pre-tokenized records need no tokenizer.
  RecordEncoder(std::optional<Tokenizer> tokenizer, const TokenizerSetup& encoding,
                const EncodingRules& rules)
      : tokenizer_(std::move(tokenizer)), encoding_(encoding), rules_(rules) {}

  void encode(Record& record, const RecordFile& file, std::vector<int32_t>& ids,
              RecordStats& tally);

 private:
  using Documents = std::vector<std::vector<int32_t>>;

  void count_broken(const Record& record, const Path& file, std::string_view problem,
                    RecordStats& tally) const;
  std::string valid_lines(std::string_view text, Record& record, const Path& file,
                          RecordStats& tally) const;
  bool is_whitespace(int32_t id) const;

  // These throw RecordError before they add anything.
  void encode_text(Record& record, const RecordFile& file, std::vector<int32_t>& ids,
                   RecordStats& tally);
  void encode_answers(const Record& record, const RecordFile& file, std::vector<int32_t>& ids,
                      RecordStats& tally);
  Documents encode_example(const Example& example, bool& loses_context);
  Documents encode_pair(const Record& record, const FieldNames& names, bool& loses_context);
  Documents encode_completion(const Completion& completion);
  Documents encode_conversation(const Conversation& conversation, bool& loses_context);

  std::optional<Tokenizer> tokenizer_;
  const TokenizerSetup& encoding_;
  EncodingRules rules_;
  JsonParser json_;
  std::optional<ChatTemplate> chat_;  // parsed when the first conversation arrives
  EndTokens end_tokens_;
};

}  // namespace grappe
