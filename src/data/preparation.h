// Tokenizes a list of data files in parallel, for the token cache.
#pragma once

#include <functional>
#include <span>

#include "data/record_encoder.h"

namespace grappe {

// How far a list of files has been encoded.
struct InputPosition {
  size_t file = 0;
  int64_t records = 0;  // of that file
};

struct EncodedPart {
  std::vector<int32_t> ids;
  std::vector<std::pair<size_t, int64_t>> file_sizes;  // how many of the ids each file gave
  RecordStats tally;
  InputPosition end;
  int64_t bytes_read = 0;  // over all the files, before decompression
};

// Reads the files from `start` on, encodes them on all cores, and passes the parts to `consume` in
// order. Memory use does not grow with the files. Everything that precedes an error is passed on
// before the error is thrown.
void encode_files(std::span<const RecordFile> files, InputPosition start,
                  const std::optional<Tokenizer>& tokenizer, const TokenizerSetup& encoding,
                  const EncodingRules& rules,
                  const std::function<void(const EncodedPart&)>& consume);

}  // namespace grappe
