// The row kernels that sort tokens by expert, and those of the experts' biases.
#pragma once

#include <cstdint>

#include "backend/rows/row_tools.h"

namespace grappe::rows {

// An item is an expert. One further item marks the choices that get no row.
template <class Runner>
void run(const ops::SortByExpert& op, const Launch& launch, const Runner& runner) {
  const Operand choices = launch.inputs[0];
  const int64_t count = choices.size();
  const Range chunk = split_evenly(choices.rows, op.chunks, op.chunk).scaled(choices.columns);
  const auto* experts = choices.as<int32_t>();
  auto* rows = launch.outputs[0].as<int32_t>();
  auto* offsets = launch.outputs[1].as<int32_t>();
  runner(op.experts + 1, [=] GRAPPE_ROW_CODE(int64_t expert, Runner::Lanes lanes) {
    int32_t row = 0;
    for (int64_t i = chunk.begin + lanes.index(); i < chunk.end; i += lanes.count())
      row += experts[i] != ops::kUnrouted && experts[i] < expert ? 1 : 0;
    row = lanes.sum(row);
    if (lanes.index() == 0) offsets[expert] = row;
    if (expert == op.experts) {
      for (int64_t i = lanes.index(); i < count; i += lanes.count()) {
        if (!chunk.contains(i) || experts[i] == ops::kUnrouted) rows[i] = ops::kUnrouted;
      }
      return;
    }
    for (int64_t first = chunk.begin; first < chunk.end; first += lanes.count()) {
      const int64_t i = first + lanes.index();
      const bool is_own = i < chunk.end && experts[i] == expert;
      const Tally own = lanes.tally(is_own);
      if (is_own) rows[i] = row + own.before;
      row += own.all;
    }
  });
}

// It has one item.
template <class Runner>
void run(const ops::ExpertOffsets& op, const Launch& launch, const Runner& runner) {
  const Operand all = launch.inputs[0];
  const auto* sorted = all.as<int32_t>();
  auto* offsets = launch.outputs[0].as<int32_t>();
  const int64_t groups = all.columns - 1;
  const int64_t first_expert = op.rank * (groups / all.rows);
  runner(1, [=] GRAPPE_ROW_CODE(int64_t /*item*/, Runner::Lanes lanes) {
    if (lanes.index() > 0) return;
    offsets[0] = 0;
    for (int64_t group = 0, end = 0; group < groups; ++group) {
      const int32_t* from =
          sorted + group % all.rows * all.columns + first_expert + group / all.rows;
      end = Range{end, end + from[1] - from[0]}.intersect({0, op.rows}).end;
      offsets[group + 1] = static_cast<int32_t>(end);
    }
  });
}

// -1 for a row that is not in use.
constexpr int64_t expert_of(const ops::ExpertGroups& groups, const int32_t* offsets, int64_t row) {
  if (row >= offsets[groups.offsets() - 1]) return -1;
  Range experts{0, groups.experts};
  while (experts.size() > 1) {
    const int64_t middle = (experts.begin + experts.end) / 2;
    (offsets[middle * groups.sources] <= row ? experts.begin : experts.end) = middle;
  }
  return experts.begin;
}

template <class Runner>
void run(const ops::AddExpertBias& op, const Launch& launch, const Runner& runner) {
  const Floats x(launch.inputs[0]);
  const Floats bias(launch.inputs[1]);
  const float* weights = op.is_weighted ? launch.inputs[2].as<float>() : nullptr;
  const auto* offsets = launch.inputs.back().as<int32_t>();
  const Floats y(launch.outputs[0]);
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    const int64_t expert = expert_of(op.groups, offsets, row);
    if (expert < 0) return;
    const float factor = op.factor * (weights != nullptr ? weights[row] : 1);
    set_run(lanes, y, row, 0, x.columns(),
            [&](int64_t i) { return x(row, i) + factor * bias(0, expert * x.columns() + i); });
  });
}

template <class Runner>
void run(const ops::ExpertBiasRowGradient& op, const Launch& launch, const Runner& runner) {
  const Floats dy(launch.inputs[0]);
  const Floats bias(launch.inputs[1]);
  const auto* offsets = launch.inputs.back().as<int32_t>();
  auto* dweights = launch.outputs[0].as<float>();
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    const int64_t expert = expert_of(op.groups, offsets, row);
    if (expert < 0) return;
    float sum = 0;
    for (int64_t i = lanes.index(); i < dy.columns(); i += lanes.count())
      sum += dy(row, i) * bias(0, expert * dy.columns() + i);
    sum = lanes.sum(sum);
    if (lanes.index() == 0) dweights[row] = op.factor * sum;
  });
}

// An item is some columns of one expert.
template <class Runner>
void run(const ops::ExpertBiasGradient& op, const Launch& launch, const Runner& runner) {
  const Floats dy(launch.inputs[0]);
  const float* weights = op.is_weighted ? launch.inputs[1].as<float>() : nullptr;
  const auto* offsets = launch.inputs.back().as<int32_t>();
  auto* dbias = launch.outputs[0].as<float>();
  const int64_t tiles = ceil_div(dy.columns(), kSummedColumns);
  runner(op.groups.experts * tiles, [=] GRAPPE_ROW_CODE(int64_t item, Runner::Lanes lanes) {
    const int64_t expert = item / tiles;
    sum_columns(lanes, op.groups.rows_of(offsets, expert),
                summed_columns(item % tiles, dy.columns()), op.accumulate,
                dbias + expert * dy.columns(), [&](int64_t row, int64_t i) {
                  return dy(row, i) * op.factor * (weights != nullptr ? weights[row] : 1);
                });
  });
}

}  // namespace grappe::rows
