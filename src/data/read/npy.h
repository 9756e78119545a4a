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

// Writes ids as uint16 where all are below `id_limit` and that fits, otherwise as int32.
class NpyWriter {
 public:
  NpyWriter(const Path& path, int64_t id_limit);

  void append(std::span<const int32_t> ids);
  // The file appears only now.
  void commit();

 private:
  void write_header();

  AtomicFile out_;
  bool is_bf16_;
  int64_t size_ = 0;
  std::vector<uint16_t> bf16_;
};

}  // namespace grappe
