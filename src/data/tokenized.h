// A run's data as streams of ids, before a sample's length is known.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/read/corpus.h"
#include "data/token_stream.h"

namespace grappe {

// What data needs to know of the model.
struct TokenSpace {
  int64_t vocabulary;
  std::function<TextEncoding()> encoding{};  // called only where there is text
  Delimiters delimiters{};
};

struct TokenizedPart {
  std::shared_ptr<const TokenStream> stream;
  Delimiters delimiters{};
  double weight = 0;
  std::string label{};     // for messages
  std::string set_name{};  // of an evaluation set
  int64_t longest = 0;     // record with an answer
  int64_t largest_id = 0;

  bool has_answers() const { return delimiters.are_marked; }
};

// Prepares what is not in the cache, and says on standard error what it has left out. Neighbours of
// one kind, with no weight and one name, make one part. `key` names the data in messages.
std::vector<TokenizedPart> tokenize(std::span<const Corpus> corpora, const DataSection& data,
                                    const TokenSpace& space, const CacheOptions& cache,
                                    std::string_view key);

void write_npy(std::span<const TokenizedPart> parts, const Path& path, int64_t vocabulary);

}  // namespace grappe
