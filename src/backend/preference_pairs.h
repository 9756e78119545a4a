// What the kernels of ops::PreferenceLoss do for one token, on any back end.
#pragma once

#include <cmath>

#include "backend/device.h"
#include "base/token.h"
#include "ir/step_values.h"

namespace grappe {

struct PreferenceOperands {
  explicit PreferenceOperands(const Launch& launch)
      : op(launch.op.as<ops::PreferenceLoss>()),
        tokens(launch.inputs[0].rows),
        targets(launch.inputs[0].as<const int32_t>()),
        sides(launch.inputs[1].as<const int32_t>()),
        reference(launch.inputs[2].as<const float>()),
        stats(launch.inputs[3].as<const RowStats>()),
        parts(launch.inputs[3].rows),
        scalars(launch.inputs[4].as<const StepScalars>()),
        weights(launch.outputs[1].as<float>()),
        margins(launch.outputs[2].as<float>()) {}

  ops::PreferenceLoss op;
  int64_t tokens;
  const int32_t* targets;
  const int32_t* sides;
  const float* reference;
  const RowStats* stats;  // [parts, tokens]
  int64_t parts;
  const StepScalars* scalars;
  float* weights;
  float* margins;
};

// A pair's first token writes the outputs of the whole pair, and returns what that adds to the
// totals. This is a template only so that it can be constexpr, which lets GPU code call it.
template <class Operands>
constexpr StepTotals score_token(const Operands& in, int64_t first) {
  StepTotals totals;
  if (in.sides[first] == kNoSide) {
    in.weights[first] = 0;
    in.margins[first] = 0;
  }
  const auto begins_pair = [&](int64_t i) {
    return in.sides[i] == kChosenSide && (i == 0 || in.sides[i - 1] != kChosenSide);
  };
  if (!begins_pair(first)) return totals;

  double sum = 0;
  int64_t end = first;
  for (; end < in.tokens && in.sides[end] != kNoSide && (end == first || !begins_pair(end));
       ++end) {
    if (in.targets[end] == kNoTarget) continue;
    const RowStats row = merge_row_stats(in.stats + end, in.parts, in.tokens);
    const float log_probability = (row.target_logit - row.max) - logf(row.sum);
    sum += in.sides[end] == kChosenSide ? log_probability : -log_probability;
  }
  const auto margin = static_cast<float>(sum);
  const float reward = in.op.beta * (margin - in.reference[first]);
  const float weight = in.op.beta * in.scalars->loss_scale / (1 + expf(reward));
  for (int64_t i = first; i < end; ++i) {
    in.weights[i] = in.sides[i] == kChosenSide ? weight : -weight;
    in.margins[i] = margin;
  }

  if (!(fabsf(reward) < kMaxTokenLoss)) {
    totals.invalid = 1;
  } else if (in.op.counts_loss) {
    const float loss = fmaxf(-reward, 0) + log1pf(expf(-fabsf(reward)));
    totals.loss = llrintf(loss * kLossUnitsPerOne);
    totals.reward_margin = llrintf(reward * kLossUnitsPerOne);
    totals.pairs_won = reward > 0 ? 1 : 0;
  }
  return totals;
}

}  // namespace grappe
