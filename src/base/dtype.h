// The element types of tensors, and scalar conversions between their floating-point formats.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace grappe {

// The two 8-bit floats are for AdamW's moments: see narrow_floats.h. One element of nf4 is a whole
// block of weights: see nf4.h. e4m3 and f16 are only read from files.
enum class DType : uint8_t { f32, bf16, f16, i32, i64, u8, e5m2, ue6m2, nf4, e4m3 };

constexpr int64_t size_of(DType type) {
  switch (type) {
    case DType::i64: return 8;
    case DType::f32:
    case DType::i32: return 4;
    case DType::bf16:
    case DType::f16: return 2;
    case DType::u8:
    case DType::e4m3:
    case DType::e5m2:
    case DType::ue6m2: return 1;
    case DType::nf4: return 36;
  }
  return 0;
}

constexpr int64_t values_per_element(DType type) { return type == DType::nf4 ? 64 : 1; }

std::string_view name_of(DType type);

constexpr float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest, ties to even; a NaN stays a NaN.
constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<uint16_t>((bits >> 16) | 0x40U);
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

float f16_to_float(uint16_t bits);

// Casts to fp32. `from` holds out.size() values of a floating-point type, at any alignment.
void cast_to_f32(DType type, const std::byte* from, std::span<float> out);
// Rounds each value to the nearest that the type holds. It does not take f16.
void cast_from_f32(DType type, std::span<const float> values, std::byte* to);

// The run file's spelling of the type that a run computes in.
constexpr const char* precision_name(DType type) { return type == DType::bf16 ? "bf16" : "fp32"; }

}  // namespace grappe
