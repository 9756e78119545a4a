// Converts narrow floats by bit manipulation, so no hardware support is needed.
#include "base/dtype.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/narrow_floats.h"
#include "base/nf4.h"

namespace grappe {
namespace {

template <class Bits, class Decode>
void decode_each(const std::byte* from, std::span<float> out, const Decode& decode) {
  for (float& value : out) {
    Bits bits{};
    std::memcpy(&bits, from, sizeof bits);
    from += sizeof bits;
    value = decode(bits);
  }
}

template <class Encode>
void encode_each(std::span<const float> values, std::byte* to, const Encode& encode) {
  for (const float value : values) {
    const auto bits = encode(value);
    std::memcpy(to, &bits, sizeof bits);
    to += sizeof bits;
  }
}

// It has no infinities. As the upper bits of an f16, it is 2^8 times too small.
float e4m3_to_float(uint8_t bits) {
  if ((bits & 0x7fU) == 0x7fU) return NAN;
  return 256 * f16_to_float(static_cast<uint16_t>((bits & 0x80U) << 8 | (bits & 0x7fU) << 7));
}

}  // namespace

std::string_view name_of(DType type) {
  switch (type) {
    case DType::f32: return "f32";
    case DType::bf16: return "bf16";
    case DType::f16: return "f16";
    case DType::i32: return "i32";
    case DType::i64: return "i64";
    case DType::u8: return "u8";
    case DType::e5m2: return "e5m2";
    case DType::ue6m2: return "ue6m2";
    case DType::nf4: return "nf4";
    case DType::e4m3: return "e4m3";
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
  switch (type) {
    case DType::f32: std::memcpy(out.data(), from, out.size_bytes()); return;
    case DType::bf16:
      return decode_each<uint16_t>(from, out, [](uint16_t bits) { return bf16_to_float(bits); });
    case DType::f16: return decode_each<uint16_t>(from, out, f16_to_float);
    case DType::e5m2: return decode_each<uint8_t>(from, out, E5m2::decode);
    case DType::ue6m2: return decode_each<uint8_t>(from, out, Ue6m2::decode);
    case DType::e4m3: return decode_each<uint8_t>(from, out, e4m3_to_float);
    case DType::u8:
      return decode_each<uint8_t>(from, out, [](uint8_t byte) { return static_cast<float>(byte); });
    case DType::nf4: return dequantize_nf4(from, out);
    default: fail("{} is not a floating-point type", name_of(type));
  }
}

void cast_from_f32(DType type, std::span<const float> values, std::byte* to) {
  switch (type) {
    case DType::f32: std::memcpy(to, values.data(), values.size_bytes()); return;
    case DType::bf16: return encode_each(values, to, [](float x) { return float_to_bf16(x); });
    case DType::e5m2:
      return encode_each(values, to, [](float x) { return E5m2::encode(x, kToNearest); });
    case DType::ue6m2:
      return encode_each(values, to, [](float x) { return Ue6m2::encode(x, kToNearest); });
    case DType::nf4: return quantize_nf4(values, to);
    default: fail("there is no cast to {}", name_of(type));
  }
}

}  // namespace grappe
