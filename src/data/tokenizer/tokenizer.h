// Implements the BPE tokenizers that Hugging Face's tokenizer.json files describe.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/range.h"
#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/bpe.h"
#include "data/tokenizer/normalizer.h"
#include "data/tokenizer/pre_tokenizer.h"

namespace grappe {

// Which of its document's two ends a text includes.
struct TextEnds {
  bool start = true;
  bool end = true;
};

// An unsupported component is rejected by name. Each thread needs its own copy, and copies share
// the vocabulary.
class Tokenizer {
 public:
  static Tokenizer parse(std::string_view json, std::string_view origin);

  // Appends the ids of valid UTF-8 text, with those that the post-processor puts around it. A text
  // that already starts with the begin token does not get a second one.
  void encode(std::string_view text, std::vector<int32_t>& ids, TextEnds ends = {});
  // Returns the ids of the text without post-processing, as for a chat template. Converts `spans`
  // in place, from ranges of bytes to the ranges of tokens that overlap them.
  std::vector<int32_t> encode_with_spans(std::string_view text, std::span<Range> spans);
  // Returns an offset near the end of a long text at which it can be cut without changing its ids,
  // or 0. The text need not be valid UTF-8.
  size_t find_cut(std::string_view text);

  // Empty for an id that has no token. One token's bytes need not be whole characters.
  std::string_view bytes_of(int32_t id) const;
  std::optional<int32_t> find(std::string_view token) const;
  bool is_special(int32_t id) const { return added_->special_ids.contains(id); }
  // The texts of the added tokens, by id.
  const std::map<int32_t, std::string>& added_tokens() const { return added_->text_by_id; }
  // One more than the largest id.
  int64_t size() const;
  const PreTokenizer& pre_tokenizer() const { return pre_tokenizer_; }
  const std::vector<int32_t>& leading_ids() const { return leading_ids_; }

 private:
  struct Added {
    AddedTokens raw;
    AddedTokens normalized;
    std::map<int32_t, std::string> text_by_id;
    std::set<int32_t> special_ids;
    std::vector<uint32_t> size_by_id;  // of every token, in bytes
  };

  Tokenizer(const Json& json, std::string_view origin);
  void read_added_tokens(const Json& tokens, std::string_view origin);
  void read_post_processor(const Json& processor, std::string_view origin);
  void encode_between_added(std::string_view raw, Start start, std::vector<int32_t>& ids);
  int64_t size_of(std::span<const int32_t> ids) const;
  bool is_safe_cut(std::string_view text, size_t cut);

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  Bpe bpe_;
  std::shared_ptr<const Added> added_;
  std::vector<int32_t> leading_ids_;
  std::vector<int32_t> trailing_ids_;
};

}  // namespace grappe
