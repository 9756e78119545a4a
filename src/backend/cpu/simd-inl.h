// The SIMD helpers that the CPU's kernels are written with. Highway includes this file once for
// each instruction set.
#if defined(GRAPPE_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPPE_SIMD_INL_H_
#undef GRAPPE_SIMD_INL_H_
#else
#define GRAPPE_SIMD_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstring>

#include "backend/cpu/kernels.h"

// GRAPPE_TYPED_KERNEL picks name<float> or name<Bf16> by the type of an operand.
// GRAPPE_BF16_PAIRS_KERNEL makes the kernel name_in_pairs, for AVX512-BF16, and GRAPPE_AMX_KERNEL
// makes name_on_amx.
// GRAPPE_EXPORT_KERNEL defines `name`, which calls the build for the best instruction set.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GRAPPE_TYPED_KERNEL(name, operand)                                   \
  void name##_kernel(const Launch& launch, const ThreadTeam& team) {         \
    if (launch.operand.type == DType::bf16) return name<Bf16>(launch, team); \
    if (launch.operand.type == DType::f32) return name<float>(launch, team); \
    fail_on_type(launch, launch.operand.type);                               \
  }
#define GRAPPE_BF16_PAIRS_KERNEL(name)                                        \
  void name##_in_pairs_kernel(const Launch& launch, const ThreadTeam& team) { \
    name<Bf16, Bf16PairWords>(launch, team);                                  \
  }
#define GRAPPE_AMX_KERNEL(name)                                             \
  void name##_on_amx_kernel(const Launch& launch, const ThreadTeam& team) { \
    name<Bf16, AmxWords>(launch, team);                                     \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define GRAPPE_EXPORT_KERNEL(name)                          \
  HWY_EXPORT(name##_kernel);                                \
  void name(const Launch& launch, const ThreadTeam& team) { \
    HWY_DYNAMIC_DISPATCH(name##_kernel)(launch, team);      \
  }

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Bf16 = hwy::bfloat16_t;
using Floats = hn::Vec<hn::ScalableTag<float>>;
constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<uint32_t> kWords;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kFloats));

// Elements that a work item should cover, where nothing else decides.
constexpr int64_t kTileElements = int64_t{32} * 1024;
HWY_INLINE int64_t rows_per_tile(int64_t columns) { return 1 + kTileElements / (columns + 1); }

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float sum_of(Floats v) { return hn::GetLane(hn::SumOfLanes(kFloats, v)); }

// How many lanes to load or store: all of them, or a number below that.
struct AllLanes {
  constexpr operator int64_t() const { return kLanes; }  // NOLINT(google-explicit-constructor)
};

HWY_INLINE Floats load(const float* from, AllLanes /*lanes*/ = {}) {
  return hn::LoadU(kFloats, from);
}

HWY_INLINE Floats load(const Bf16* from, AllLanes /*lanes*/ = {}) {
  return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Bf16, decltype(kFloats)>(), from));
}

HWY_INLINE void store(Floats v, float* to, AllLanes /*lanes*/ = {}) { hn::StoreU(v, kFloats, to); }

// The nearest value of type T, ties to even.
template <class T>
HWY_INLINE Floats rounded(Floats v) {
  if constexpr (std::is_same_v<T, float>) {
    return v;
  } else {
    const auto bits = hn::BitCast(kWords, v);
    const auto odd = hn::ShiftRight<16>(bits) & hn::Set(kWords, 1);
    const auto nearest = (bits + hn::Set(kWords, 0x7fff) + odd) & hn::Set(kWords, 0xffff0000);
    return hn::IfThenElse(hn::IsNaN(v), hn::BitCast(kFloats, hn::Set(kWords, 0x7fc00000)),
                          hn::BitCast(kFloats, nearest));
  }
}

HWY_INLINE void store(Floats v, Bf16* to, AllLanes /*lanes*/ = {}) {
  const hn::Rebind<Bf16, decltype(kFloats)> halves;
  hn::StoreU(hn::DemoteTo(halves, rounded<Bf16>(v)), halves, to);
}

// The other lanes are zero.
template <class T>
HWY_INLINE Floats load(const T* from, int64_t lanes) {
  std::array<T, kLanes> padded{};
  std::memcpy(padded.data(), from, lanes * sizeof(T));
  return load(padded.data());
}

template <class T>
HWY_INLINE void store(Floats v, T* to, int64_t lanes) {
  std::array<T, kLanes> padded{};
  store(v, padded.data());
  std::memcpy(to, padded.data(), lanes * sizeof(T));
}

HWY_INLINE float to_float(float value) { return value; }
HWY_INLINE float to_float(Bf16 value) { return bf16_to_float(value.bits); }

// Calls body(index, lanes) over [begin, end). The last few elements go through the same vector
// code as the rest, so a result never depends on where in an array it falls.
template <class Body>
HWY_INLINE void for_lanes(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
  for (; i + kLanes <= end; i += kLanes) body(i, AllLanes{});
  if (i < end) body(i, end - i);
}

template <class From, class To>
HWY_INLINE void copy_converted(const From* from, int64_t count, To* to) {
  for_lanes(0, count, [&](int64_t i, auto n) HWY_ATTR { store(load(from + i, n), to + i, n); });
}

// e^x for x up to 88, within 2 units in the last place; exactly 0 from -88 down; NaN for NaN.
// Half the instructions of Highway's Exp, which also turns a NaN into 0.
HWY_INLINE Floats exponential(Floats x) {
  x = hn::IfThenElse(x < splat(-88), splat(-88), x);
  // Adding 1.5 * 2^23 rounds to a whole number, left in the low bits with the exponent's bias.
  const Floats shifter = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), shifter);
  const Floats power = shifted - shifter;
  const Floats rest =
      hn::NegMulAdd(power, splat(1.42860682e-6F), hn::NegMulAdd(power, splat(0.693145752F), x));
  Floats series = hn::MulAdd(rest, splat(1.0F / 720), splat(1.0F / 120));
  series = hn::MulAdd(series, rest, splat(1.0F / 24));
  series = hn::MulAdd(series, rest, splat(1.0F / 6));
  series = hn::MulAdd(series, rest, splat(0.5F));
  series = hn::MulAdd(series, rest, splat(1));
  series = hn::MulAdd(series, rest, splat(1));
  return series * hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
}

HWY_INLINE Floats sigmoid(Floats x) {
  return splat(1) / (splat(1) + exponential(hn::Min(hn::Neg(x), splat(88))));
}

struct Activation {
  Floats value;
  Floats slope;
};

HWY_INLINE Activation silu(Floats x) {
  const Floats opening = sigmoid(x);
  return {x * opening, hn::MulAdd(x * opening, splat(1) - opening, opening)};
}

// 2^x for x below 128, within 2 units in the last place; 0 for minus infinity; NaN for NaN.
HWY_INLINE Floats power_of_two(Floats x) {
#if HWY_TARGET == HWY_AVX3
  const Floats fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
#else
  x = hn::IfThenElse(x < splat(-127), splat(-127), x);
  const Floats whole = hn::Floor(x);
  const Floats fraction = x - whole;
#endif
  // The polynomial with the least relative error on [0, 1].
  Floats power = hn::MulAdd(fraction, splat(0.00186713052F), splat(0.00901702885F));
  power = hn::MulAdd(power, fraction, splat(0.0557999127F));
  power = hn::MulAdd(power, fraction, splat(0.240164444F));
  power = hn::MulAdd(power, fraction, splat(0.693151295F));
  power = hn::MulAdd(power, fraction, splat(1));
#if HWY_TARGET == HWY_AVX3
  return Floats{_mm512_maskz_scalef_ps(0xffff, power.raw, x.raw)};
#else
  const auto exponent = hn::BitCast(kWords, whole + splat(0x1.8p23F + 127));
  return power * hn::BitCast(kFloats, hn::ShiftLeft<23>(exponent));
#endif
}

}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
