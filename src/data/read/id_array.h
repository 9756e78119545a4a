// Reads arrays of token ids in the binary formats of llm.c and Megatron.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/range.h"
#include "io/file.h"

namespace grappe {

// A view of little-endian integers. It does not own the bytes.
class IdArray {
 public:
  IdArray(std::string_view bytes, int width, bool is_signed)
      : bytes_(bytes), width_(width), is_signed_(is_signed) {}

  int64_t size() const { return std::ssize(bytes_) / width_; }
  std::string_view bytes() const { return bytes_; }
  int width() const { return width_; }
  bool is_signed() const { return is_signed_; }
  // An unsigned value of 2^63 or more comes out negative.
  void read(int64_t first, std::span<int64_t> out) const;

 private:
  std::string_view bytes_;
  int width_;
  bool is_signed_;
};

// A shard as llm.c writes it.
IdArray llmc_ids(std::string_view file, std::string_view origin);
// Megatron's .bin file, as its .idx file describes it.
IdArray megatron_ids(std::string_view file, std::string_view index, std::string_view origin);
// Returns the positions in `ids` at which documents begin, in order. megatron_ids must have
// validated the index.
std::vector<int64_t> megatron_document_starts(const Readable& index, Range ids);

}  // namespace grappe
