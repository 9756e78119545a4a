// Reads, validates and writes the headers of safetensors files.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/range.h"
#include "io/file.h"

namespace grappe {

constexpr int64_t kMaxSafetensorsHeaderBytes = 100'000'000;

struct TensorEntry {
  std::string name;
  DType type = DType::f32;
  std::vector<int64_t> shape;
  int64_t file_offset = 0;  // set only when a header is read
};

// Checks that each tensor has a type that Grappe reads, and lies whole within the file.
std::vector<TensorEntry> read_safetensors_header(const Readable& file);
std::vector<TensorEntry> parse_safetensors_header(std::string_view header, int64_t file_bytes,
                                                  std::string_view origin);

// All that comes before the tensors' bytes, which follow in the entries' order.
std::string make_safetensors_header(std::span<const TensorEntry> entries);
// For tensors that lie at their file_offset, after a header that is padded to `header_bytes`.
// Returns nullopt if it needs more.
std::optional<std::string> make_safetensors_header(std::span<const TensorEntry> entries,
                                                   int64_t header_bytes);

}  // namespace grappe
