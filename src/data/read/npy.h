// Reads and writes flat arrays of token ids in NumPy's .npy format.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "data/read/id_array.h"
#include "io/file.h"
#include "io/location.h"

namespace grappe {

constexpr size_t kMaxNpyHeaderBytes = 65536;

// The flat integer array in a NumPy file.
IdLayout npy_ids(const Readable& file);

// All ids must be below `id_limit`. They are written as uint16 if that fits, otherwise as int32.
class NpyWriter {
 public:
  // `count` ids must follow.
  NpyWriter(Append out, int64_t count, int64_t id_limit);
  void append(std::span<const int32_t> ids) const;

 private:
  Append out_;
  bool is_uint16_;
};

}  // namespace grappe
