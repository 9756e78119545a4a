// Converts 16-bit floats by bit manipulation, so no hardware support is needed.
#include "base/dtype.h"

#include <cstring>

#include "base/error.h"

namespace grappe {

std::string_view name_of(DType type) {
  switch (type) {
    case DType::f32: return "f32";
    case DType::bf16: return "bf16";
    case DType::f16: return "f16";
    case DType::i32: return "i32";
    case DType::i64: return "i64";
    case DType::u8: return "u8";
  }
  return "?";
}

float f16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  if ((bits & 0x7c00U) == 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | magnitude);
  // Scaling by the difference of the exponent biases is exact, for subnormals too.
  const float value = std::bit_cast<float>(magnitude) * 0x1p112F;
  return sign != 0 ? -value : value;
}

void cast_to_f32(DType type, const std::byte* from, std::span<float> out) {
  if (type == DType::f32) {
    std::memcpy(out.data(), from, out.size_bytes());
    return;
  }
  if (size_of(type) != 2) fail("{} is not a floating-point type", name_of(type));
  for (float& value : out) {
    uint16_t bits = 0;
    std::memcpy(&bits, from, sizeof bits);
    from += sizeof bits;
    value = type == DType::bf16 ? bf16_to_float(bits) : f16_to_float(bits);
  }
}

}  // namespace grappe
