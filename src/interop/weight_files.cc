// Reads the headers at once, and the weights on demand.
#include "interop/weight_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace grappe {
namespace {

constexpr int64_t kMxfp4Block = 32;  // values that share an exponent

// The blocks that a range touches.
Range blocks_of(Range range, int64_t size) {
  return {range.begin / size, ceil_div(range.end, size)};
}

// Calls change(value, scale) for each element of the box.
template <class Change>
void apply_scales(const MatrixReader& scales, Shape block, const Box& box, std::span<float> out,
                  const Change& change) {
  const Box blocks{blocks_of(box.rows, block.rows), blocks_of(box.columns, block.columns)};
  std::vector<float> values(blocks.size());
  scales(blocks, values);
  auto element = out.begin();
  for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
    const float* of_row = &values[(row / block.rows - blocks.rows.begin) * blocks.columns.size()];
    for (int64_t column = box.columns.begin; column < box.columns.end; ++column, ++element)
      *element = change(*element, of_row[column / block.columns - blocks.columns.begin]);
  }
}

}  // namespace

WeightFiles::WeightFiles(const Location& folder, std::span<const std::string> names,
                         Shape fp8_block)
    : folder_(folder.path()), fp8_block_(fp8_block) {
  for (const std::string& name : names) {
    const auto file = (folder / name).open(Location::ReadAhead::little);
    for (const TensorEntry& entry : read_safetensors_header(*file)) {
      if (!found_.emplace(entry.name, Found{entry, file}).second)
        reject("{}: the tensor {} is in two files", folder_.string(), entry.name);
    }
  }
}

std::vector<std::string> WeightFiles::names() const {
  std::vector<std::string> all;
  all.reserve(found_.size());
  for (const auto& [name, tensor] : found_) all.push_back(name);
  return all;
}

void WeightFiles::rename(const std::function<std::string(const std::string&)>& new_name) {
  for (auto& [name, found] : std::exchange(found_, {})) {
    if (!found_.emplace(new_name(name), std::move(found)).second)
      reject("{}: the tensor {} is there under two names", folder_.string(), new_name(name));
  }
}

std::vector<FileTensor> WeightFiles::take_all(
    const std::function<bool(const std::string&)>& is_wanted) {
  std::vector<FileTensor> all;
  // A quantized tensor comes before its scales, and takes them along.
  for (const std::string& name : names()) {
    if (!has(name) || !is_wanted(name)) continue;
    const TensorEntry entry = found_.at(name).entry;
    const int64_t size =
        std::reduce(entry.shape.begin(), entry.shape.end(), int64_t{1}, std::multiplies());
    const int64_t columns = entry.shape.empty() ? 1 : std::max<int64_t>(1, entry.shape.back());
    const bool fits_bf16 = entry.type == DType::bf16 || size_of(entry.type) == 1;
    all.push_back({.name = name,
                   .shape = entry.shape,
                   .matrix = {size / columns, columns},
                   .read = take(name, entry.shape, columns),
                   .own_type = fits_bf16 ? DType::bf16 : DType::f32});
  }
  return all;
}

MatrixReader WeightFiles::take_as_stored(const std::string& name, const std::vector<int64_t>& shape,
                                         int64_t columns) {
  const auto found = found_.extract(name);
  if (!found)
    reject("{}: the weights lack the tensor {}, which the model's config calls for",
           folder_.string(), name);
  const auto& [entry, file] = found.mapped();
  if (entry.shape != shape) {
    reject(
        "{}: the tensor {} has the shape [{}], and the model's config needs [{}]. Fix the "
        "config, or set model.init = \"random\"",
        file->name(), name, fmt::join(entry.shape, ", "), fmt::join(shape, ", "));
  }
  const int64_t size = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  auto stored = std::make_shared<StoredTensors>();
  stored->add(name, {.box = {{0, size / columns}, {0, columns}},
                     .type = entry.type,
                     .file = file,
                     .file_offset = entry.file_offset});
  return [stored, name](const Box& box, std::span<float> out) { stored->read(name, box, out); };
}

MatrixReader WeightFiles::take(const std::string& name, const std::vector<int64_t>& shape,
                               int64_t columns) {
  const DType type = has(name) ? found_.at(name).entry.type : DType::f32;
  MatrixReader values = take_as_stored(name, shape, columns);
  if (size_of(type) > 1) return values;
  const std::string scales_name = name + "_scale_inv";
  if (type != DType::e4m3 || shape.size() != 2 || !has(scales_name) || fp8_block_.size() == 0) {
    reject(
        "{}: the tensor {} is quantized in a way that Grappe does not read. It reads fp8 with a "
        "weight_block_size, and MXFP4",
        folder_.string(), name);
  }
  const int64_t across = ceil_div(columns, fp8_block_.columns);
  return [values, block = fp8_block_,
          scales = take(scales_name, {ceil_div(shape[0], fp8_block_.rows), across}, across)](
             const Box& box, std::span<float> out) {
    values(box, out);
    apply_scales(scales, block, box, out, std::multiplies());
  };
}

// A byte holds two values, the first in its lower half. A scale is an exponent with a bias of 127.
MatrixReader WeightFiles::take_mxfp4(const std::string& name, std::vector<int64_t> shape) {
  const int64_t blocks = ceil_div(shape.back(), kMxfp4Block);
  for (const char* suffix : {"_scales", "_blocks"}) {
    if (has(name + suffix) && found_.at(name + suffix).entry.type != DType::u8)
      reject("{}: the tensor {}{} must have the type U8", folder_.string(), name, suffix);
  }
  shape.back() = blocks;
  const MatrixReader scales = take_as_stored(name + "_scales", shape, blocks);
  shape.push_back(kMxfp4Block / 2);
  return [scales, pairs = take_as_stored(name + "_blocks", shape, blocks * kMxfp4Block / 2)](
             const Box& box, std::span<float> out) {
    static constexpr std::array kMagnitudes = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
    const Box of_bytes{box.rows, blocks_of(box.columns, 2)};
    std::vector<float> bytes(of_bytes.size());
    pairs(of_bytes, bytes);
    auto element = out.begin();
    for (int64_t row = 0; row < box.rows.size(); ++row) {
      for (int64_t column = box.columns.begin; column < box.columns.end; ++column) {
        const auto byte = static_cast<unsigned>(
            bytes[row * of_bytes.columns.size() + column / 2 - of_bytes.columns.begin]);
        const unsigned code = byte >> (column % 2 * 4);
        *element++ = (code & 8U) != 0 ? -kMagnitudes[code & 7U] : kMagnitudes[code & 7U];
      }
    }
    apply_scales(scales, {1, kMxfp4Block}, box, out, [](float value, float exponent) {
      return std::ldexp(value, static_cast<int>(exponent) - 127);
    });
  };
}

}  // namespace grappe
