// The row kernels of attention sinks.
#pragma once

#include <cmath>
#include <cstdint>

#include "backend/rows/row_tools.h"

namespace grappe::rows {

constexpr int64_t log_sum_exp_index(const ops::Attention& op, int64_t token, int64_t head) {
  return (token / op.seq_len * op.heads.query + head) * op.seq_len + token % op.seq_len;
}

// Takes the outputs of attention without sinks, and changes them in place.
template <class Runner>
void run(const ops::Attention& op, const Launch& launch, const Runner& runner) {
  const Floats sinks(launch.inputs[1]);
  const Floats y(launch.outputs[0]);
  auto* log_sum_exps = launch.outputs[1].as<float>();
  const Range queries = op.queries();
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t token, Runner::Lanes lanes) {
    if (!queries.contains(token % op.seq_len)) return;
    for (int64_t head = 0; head < op.heads.query; ++head) {
      float& stored = log_sum_exps[log_sum_exp_index(op, token, head)];
      const float of_keys = lanes.max(stored);  // so that all have read it before it changes
      const float sink = sinks(op.first_sink + head);
      const float of_all = fmaxf(of_keys, sink) + log1pf(expf(-fabsf(of_keys - sink)));
      if (lanes.index() == 0) stored = of_all;
      const float kept = expf(of_keys - of_all);
      const int64_t first = head * op.heads.size;
      set_run(lanes, y, token, first, op.heads.size,
              [&](int64_t i) { return kept * y(token, first + i); });
    }
  });
}

// An item is a sink.
template <class Runner>
void run(const ops::SinkGradient& gradient, const Launch& launch, const Runner& runner) {
  const ops::Attention op = gradient.forward;
  const bool accumulate = gradient.accumulate;
  const Floats dy(launch.inputs[0]);
  const Floats y(launch.inputs[1]);
  const auto* log_sum_exps = launch.inputs[2].as<float>();
  const Floats sinks(launch.inputs[3]);
  auto* dsinks = launch.outputs[0].as<float>();
  const int64_t tokens = launch.inputs[0].rows;
  const Range queries = op.queries();
  runner(launch.outputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t sink, Runner::Lanes lanes) {
    const int64_t head = sink - op.first_sink;
    const bool is_own = head >= 0 && head < op.heads.query;
    float sum = 0;
    for (int64_t token = lanes.index(); is_own && token < tokens; token += lanes.count()) {
      if (!queries.contains(token % op.seq_len)) continue;
      float dot = 0;
      for (int64_t i = head * op.heads.size; i < (head + 1) * op.heads.size; ++i)
        dot += dy(token, i) * y(token, i);
      sum -= dot * expf(sinks(sink) - log_sum_exps[log_sum_exp_index(op, token, head)]);
    }
    sum = lanes.sum(sum);
    if (lanes.index() == 0) dsinks[sink] = accumulate ? dsinks[sink] + sum : sum;
  });
}

}  // namespace grappe::rows
