// The CPU's kernels that move tokens to and from their experts, and the experts' activation.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/experts.cc"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

// With `by_choice`, each choice counts as a token that has one choice.
struct Choices {
  Choices(const Operand& rows_of_choices, bool by_choice)
      : rows(rows_of_choices.as<const int32_t>()),
        per_token(by_choice ? 1 : rows_of_choices.columns),
        tokens(rows_of_choices.size() / per_token) {}

  const int32_t* rows;
  int64_t per_token;
  int64_t tokens;
};

template <class T>
void permute(const Launch& launch, const ThreadTeam& team) {
  const Choices choices(launch.inputs[1], launch.op.as<ops::Permute>().by_choice);
  const int64_t width = launch.outputs[0].columns;
  team.for_tiles(choices.tokens, rows_per_tile(width * choices.per_token),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   for (int64_t i = begin * choices.per_token; i < end * choices.per_token; ++i) {
                     if (choices.rows[i] == ops::kUnrouted) continue;
                     std::copy_n(launch.inputs[0].as<const T>() + i / choices.per_token * width,
                                 width, launch.outputs[0].as<T>() + choices.rows[i] * width);
                   }
                 });
}

template <class T>
void unpermute(const Launch& launch, const ThreadTeam& team) {
  const auto& op = launch.op.as<ops::Unpermute>();
  const Choices choices(launch.inputs[1], op.by_choice);
  const T* sorted = launch.inputs[0].as<const T>();
  const int64_t width = launch.inputs[0].columns;
  team.for_tiles(choices.tokens, rows_per_tile(width * choices.per_token),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   for (int64_t token = begin; token < end; ++token) {
                     const int32_t* rows = choices.rows + token * choices.per_token;
                     const int64_t count = rows[0] == ops::kUnrouted ? 0 : choices.per_token;
                     if (count == 0 && op.accumulate) continue;
                     T* y = launch.outputs[0].as<T>() + token * width;
                     for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
                       Floats sum = splat(0);
                       for (int64_t choice = 0; choice < count; ++choice)
                         sum = sum + load(sorted + rows[choice] * width + i, n);
                       store(op.accumulate ? load(y + i, n) + rounded<T>(sum) : sum, y + i, n);
                     });
                   }
                 });
}

int64_t used_rows(const Launch& launch) {
  const Operand& offsets = launch.inputs.back();
  return offsets.as<const int32_t>()[offsets.size() - 1];
}

// The two factors of the activation. A NaN passes through the limits.
struct Factors {
  HWY_INLINE Factors(const ops::Glu& glu, Floats raw_gate, Floats raw_up)
      : clamps_gate(raw_gate > splat(glu.limit)), clamps_up(hn::Abs(raw_up) > splat(glu.limit)) {
    const Floats gate = hn::IfThenElse(clamps_gate, splat(glu.limit), raw_gate);
    const Floats sharp = gate * splat(glu.sharpness);
    const Floats opening = sigmoid(sharp);
    gated = gate * opening;
    slope = hn::MulAdd(sharp * opening, splat(1) - opening, opening);
    up = hn::IfThenElse(clamps_up, hn::CopySign(splat(glu.limit), raw_up), raw_up) +
         splat(glu.up_offset);
  }

  hn::Mask<hn::ScalableTag<float>> clamps_gate;
  hn::Mask<hn::ScalableTag<float>> clamps_up;
  Floats gated;
  Floats slope;  // of `gated`
  Floats up;
};

template <class T>
void expert_glu(const Launch& launch, const ThreadTeam& team) {
  const ops::Glu glu = launch.op.as<ops::ExpertGlu>().glu;
  const int64_t width = launch.outputs[0].columns;
  team.for_tiles(used_rows(launch), rows_per_tile(width), [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const T* gates = launch.inputs[0].as<const T>() + row * 2 * width;
      const Floats weight = splat(launch.inputs[1].as<const float>()[row]);
      T* y = launch.outputs[0].as<T>() + row * width;
      for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
        const Factors factors(glu, load(gates + i, n), load(gates + width + i, n));
        store(factors.gated * factors.up * weight, y + i, n);
      });
    }
  });
}

template <class T>
void expert_glu_backward(const Launch& launch, const ThreadTeam& team) {
  const ops::Glu glu = launch.op.as<ops::ExpertGluBackward>().glu;
  const int64_t width = launch.inputs[0].columns;
  team.for_tiles(used_rows(launch), rows_per_tile(width), [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const T* dy = launch.inputs[0].as<const T>() + row * width;
      const T* gates = launch.inputs[1].as<const T>() + row * 2 * width;
      const Floats weight = splat(launch.inputs[2].as<const float>()[row]);
      T* dgates = launch.outputs[0].as<T>() + row * 2 * width;
      Floats dweight = splat(0);
      for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
        const Factors factors(glu, load(gates + i, n), load(gates + width + i, n));
        const Floats unweighted = load(dy + i, n);
        const Floats gradient = unweighted * weight;
        dweight = hn::MulAdd(unweighted, factors.gated * factors.up, dweight);
        store(hn::IfThenZeroElse(factors.clamps_gate, gradient * factors.up * factors.slope),
              dgates + i, n);
        store(hn::IfThenZeroElse(factors.clamps_up, gradient * factors.gated), dgates + width + i,
              n);
      });
      launch.outputs[1].as<float>()[row] = sum_of(dweight);
    }
  });
}

GRAPPE_TYPED_KERNEL(permute, inputs[0])
GRAPPE_TYPED_KERNEL(unpermute, inputs[0])
GRAPPE_TYPED_KERNEL(expert_glu, inputs[0])
GRAPPE_TYPED_KERNEL(expert_glu_backward, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {
GRAPPE_EXPORT_KERNEL(permute)
GRAPPE_EXPORT_KERNEL(unpermute)
GRAPPE_EXPORT_KERNEL(expert_glu)
GRAPPE_EXPORT_KERNEL(expert_glu_backward)
}  // namespace grappe::cpu
#endif
