// Reads and writes flat arrays of token ids in NumPy's .npy format.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "data/read/id_array.h"
#include "io/file.h"

namespace grappe {

constexpr size_t kMaxNpyHeaderBytes = 65536;

// The flat integer array in the bytes of a NumPy file.
IdArray npy_ids(std::string_view file, std::string_view origin);

// All ids must be below `id_limit`. They are written as uint16 if that fits, otherwise as int32.
class NpyWriter {
 public:
  NpyWriter(const Path& path, int64_t id_limit);

  void append(std::span<const int32_t> ids);
  // The file does not appear at its path until this is called.
  void commit();

 private:
  void write_header();

  AtomicFile out_;
  bool is_uint16_;
  int64_t size_ = 0;
  std::vector<uint16_t> uint16_ids_;
};

}  // namespace grappe
