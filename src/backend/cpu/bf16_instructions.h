// Which instructions the processor has for multiplying bf16.
#pragma once

#include <cstdint>

namespace grappe::cpu {

enum class Bf16Instructions : uint8_t {
  none,    // bf16 is widened, and multiplied as fp32
  avx512,  // AVX512-BF16
  amx,     // these processors have AVX512-BF16 too, but it is no faster than fp32 there
};

Bf16Instructions detect_bf16_instructions();

}  // namespace grappe::cpu
