// Holds the "model" of a tokenizer.json: the tokens and merges of BPE.
#pragma once

#include <array>
#include <bitset>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/json.h"

namespace grappe {

constexpr int32_t kMaxTokenId = (1 << 24) - 1;
// Rejects anything but a whole number from 0 to kMaxTokenId.
int32_t read_token_id(const Json& id, std::string_view origin);

constexpr std::string_view kSpaceMark = "▁";  // how SentencePiece spells a space

// The two tokens of an entry of "merges", which is a string or a pair.
std::array<std::string, 2> read_merge(const Json& merge);
// The byte that a token such as <0x0A> stands for, or -1.
int fallback_byte(std::string_view token);

// The smallest tokens are bytes in a byte-level vocabulary, and characters in any other.
class Vocabulary {
 public:
  struct Merge {
    int32_t rank;
    int32_t id;
  };

  Vocabulary(const Json& model, bool is_byte_level, std::string_view origin);

  // Empty for an id that the vocabulary skips.
  const std::vector<std::string>& bytes_by_id() const { return bytes_by_id_; }
  bool has_merges() const { return !merges_.empty(); }
  // Requires has_merges(). Returns null if the pair does not merge.
  const Merge* find_merge(int32_t left, int32_t right) const;
  // With ignore_merges, returns the id of the whole word if it is a token. Otherwise returns -1.
  int32_t whole_word(std::string_view word) const { return ignores_merges_ ? find(word) : -1; }
  void append_smallest_tokens(std::string_view word, std::vector<int32_t>& ids) const;
  // Returns the length of a prefix of the word that no merge can join to the rest.
  size_t separable_prefix_size(std::string_view word) const;

 private:
  struct TextHash {
    using is_transparent = void;
    size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
  };

  // The table uses open addressing: most pairs are not merges, and one cache line is enough to
  // tell.
  struct MergeSlot {
    uint64_t pair = kNoPair;
    Merge merge{};
  };
  static constexpr uint64_t kNoPair = UINT64_MAX;

  size_t slot_of(uint64_t pair) const;
  int32_t find(std::string_view text) const;
  void add_token(const std::string& token, int32_t id);
  void read_merges(const Json& model, std::string_view origin);

  bool is_byte_level_;
  bool has_byte_fallback_;  // for a character that has no token
  bool fuses_unknown_;
  bool ignores_merges_;
  int32_t unknown_id_ = -1;
  std::unordered_map<std::string, int32_t, TextHash, std::equal_to<>> id_by_text_;
  std::vector<std::string> bytes_by_id_;
  std::array<int32_t, 256> byte_ids_{};
  std::vector<MergeSlot> merges_;      // a power of two, at most half full
  std::bitset<256> joins_space_mark_;  // whether a merge can join a byte to a kSpaceMark after it
};

}  // namespace grappe
