// NF4, the 4-bit NormalFloat of QLoRA (Dettmers et al., 2023), without double quantization.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace grappe {

// Quantiles of the normal distribution, as the paper lists them.
inline constexpr std::array kNf4Levels = {
    -1.0F,          -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
    -0.0910500363F, 0.0F,          0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,
    0.440709829F,   0.562617004F,  0.722956836F,  1.0F};

// Consecutive weights of one row. Weight i is scale * level(i).
struct Nf4Block {
  static constexpr int64_t kValues = values_per_element(DType::nf4);
  static constexpr int64_t kBytes = kValues / 2;

  float scale;  // the largest magnitude
  // Byte i has the code of weight i in its low half, and that of weight i + kBytes in its high
  // half.
  std::array<uint8_t, kBytes> codes;

  constexpr unsigned code(int64_t i) const {
    return i < kBytes ? codes[i] & 0xfU : codes[i - kBytes] >> 4U;
  }
};
static_assert(sizeof(Nf4Block) == size_of(DType::nf4));

// Both take whole blocks.
void quantize_nf4(std::span<const float> values, std::byte* to);
void dequantize_nf4(const std::byte* from, std::span<float> out);

}  // namespace grappe
