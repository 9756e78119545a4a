// A weight's code is the number of midpoints between levels that lie below it.
#include "base/nf4.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace grappe {
namespace {

// The loops have fixed lengths and no branches, so that the compiler vectorises them.
Nf4Block quantize_block(const float* values) {
  Nf4Block block{};
  for (int64_t i = 0; i < Nf4Block::kValues; ++i)
    block.scale = std::max(block.scale, std::abs(values[i]));
  const float inverse = 1 / std::max(block.scale, 1e-38F);
  std::array<float, Nf4Block::kValues> scaled{};
  for (int64_t i = 0; i < Nf4Block::kValues; ++i) scaled[i] = values[i] * inverse;

  std::array<uint32_t, Nf4Block::kValues> codes{};
  for (size_t level = 1; level < kNf4Levels.size(); ++level) {
    const float midpoint = (kNf4Levels[level - 1] + kNf4Levels[level]) / 2;
    for (int64_t i = 0; i < Nf4Block::kValues; ++i) codes[i] += scaled[i] > midpoint ? 1 : 0;
  }
  for (int64_t i = 0; i < Nf4Block::kBytes; ++i)
    block.codes[i] = static_cast<uint8_t>(codes[i] | (codes[i + Nf4Block::kBytes] << 4U));
  // A code cannot hold a NaN, which must not pass for a weight.
  if (std::ranges::any_of(scaled, [](float value) { return std::isnan(value); })) block.scale = NAN;
  return block;
}

}  // namespace

void quantize_nf4(std::span<const float> values, std::byte* to) {
  for (size_t first = 0; first < values.size(); first += Nf4Block::kValues) {
    const Nf4Block block = quantize_block(&values[first]);
    std::memcpy(to, &block, sizeof block);
    to += sizeof block;
  }
}

void dequantize_nf4(const std::byte* from, std::span<float> out) {
  for (size_t first = 0; first < out.size(); first += Nf4Block::kValues) {
    Nf4Block block{};
    std::memcpy(&block, from, sizeof block);
    from += sizeof block;
    for (int64_t i = 0; i < Nf4Block::kValues; ++i)
      out[first + i] = block.scale * kNf4Levels[block.code(i)];
  }
}

}  // namespace grappe
