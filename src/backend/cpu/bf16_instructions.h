// Which instructions the processor has for multiplying bf16.
#pragma once

#include <cstdint>

namespace grappe::cpu {

enum class Bf16Instructions : uint8_t {
  none,    // bf16 is widened, and multiplied as fp32
  avx512,  // AVX512-BF16, which Grappe's own matmuls and attention use
  amx,     // oneDNN's matmuls use it. On these processors AVX512-BF16 is no faster than fp32
};

Bf16Instructions detect_bf16_instructions();
bool onednn_multiplies_bf16();

}  // namespace grappe::cpu
