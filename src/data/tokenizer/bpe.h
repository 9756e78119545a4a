// Applies byte-pair encoding to single words.
#pragma once

#include <memory>

#include "data/tokenizer/vocabulary.h"

namespace grappe {

// Copies share the vocabulary, and each has its own cache of encoded words.
class Bpe {
 public:
  explicit Bpe(std::shared_ptr<const Vocabulary> vocabulary) : vocabulary_(std::move(vocabulary)) {}

  const Vocabulary& vocabulary() const { return *vocabulary_; }
  void encode(std::string_view word, std::vector<int32_t>& ids);

 private:
  // One cache line.
  struct alignas(64) CachedWord {
    uint8_t size = 0;
    uint8_t count = 0;
    std::array<char, 26> text{};
    std::array<int32_t, 9> ids{};
  };
  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
  };
  struct Candidate {
    int32_t rank;
    int32_t at;
    int32_t left_id;  // these two detect a candidate that has become stale
    int32_t right_id;
    int32_t merged_id;
  };

  void encode_with_cache(std::string_view word, std::vector<int32_t>& ids);
  void merge(std::string_view word, std::vector<int32_t>& ids);

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::vector<CachedWord> cache_;  // indexed by hash; a newer word replaces an older one
  std::vector<Symbol> symbols_;
  std::vector<Candidate> candidates_;
};

}  // namespace grappe
