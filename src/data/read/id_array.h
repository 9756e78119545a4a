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

  // An unsigned value of 2^63 or more comes out negative.
  void read(int64_t first, std::span<int64_t> out) const;

 private:
  std::string_view bytes_;
  int width_;
  bool is_signed_;
};

// Where a file's ids lie, and their type.
struct IdLayout {
  int64_t first_byte = 0;
  int64_t count = 0;
  int width = 0;
  bool is_signed = false;
};

// A shard as llm.c writes it.
IdLayout llmc_ids(const Readable& file);
// Megatron's .bin file, as its .idx file describes it.
IdLayout megatron_ids(const Readable& file, const Readable& index);
// Returns the positions in `ids` at which documents begin, in order. megatron_ids must have
// validated the index.
std::vector<int64_t> megatron_document_starts(const Readable& index, Range ids);

}  // namespace grappe
