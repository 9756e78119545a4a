// Turns a run's data into streams of token ids, before the sequence length is known.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/read/corpus.h"
#include "data/token_stream.h"

namespace grappe {

// What the data pipeline needs to know about the model.
struct ModelTokenInfo {
  int64_t vocabulary;
  std::function<TokenizerSetup()> encoding{};  // called only where there is text
  Delimiters delimiters{};
  int64_t fixed_vocabulary = INT64_MAX;  // its size now, where `vocabulary` is what it can grow to
};

struct TokenizedPart {
  std::shared_ptr<const TokenStream> stream;
  Delimiters delimiters{};
  double weight = 0;
  std::string label{};     // for messages
  std::string set_name{};  // of an evaluation set
  int64_t longest = 0;     // tokens in the longest record with an answer
  int64_t largest_id = 0;
  bool has_pairs = false;  // its records alternate between chosen and rejected
  std::vector<Path> files{};

  bool has_answers() const { return delimiters.are_marked; }
};

// Tokenizes what is not in the cache, and reports skipped records on standard error. Adjacent
// corpora of the same kind and name, with no weight, form one part. `key` names the data in
// messages.
std::vector<TokenizedPart> tokenize(std::span<const Corpus> corpora, const DataSection& data,
                                    const ModelTokenInfo& space, const CacheOptions& cache,
                                    std::string_view key);

void write_npy(std::span<const TokenizedPart> parts, const Location& file, int64_t vocabulary);

}  // namespace grappe
