#pragma once

#include <functional>
#include <span>

#include "data/record_encoder.h"

namespace grappe {

// How far a list of files has been encoded.
struct Bookmark {
  size_t file = 0;
  int64_t records = 0;  // of that file
};

struct EncodedPart {
  std::vector<int32_t> ids;
  std::vector<std::pair<size_t, int64_t>> file_sizes;  // how many of the ids each file gave
  Tally tally;
  Bookmark end;
  int64_t bytes_read = 0;  // of all the files as they are stored
};

// Reads the files from the bookmark on, encodes them on all cores, and gives `take` the parts in
// order. Memory does not grow with the files. Before any error, all that precedes it is given.
void encode_files(std::span<const RecordFile> files, Bookmark start,
                  const std::optional<Tokenizer>& tokenizer, const TextEncoding& encoding,
                  const EncodingRules& rules, const std::function<void(const EncodedPart&)>& take);

}  // namespace grappe
