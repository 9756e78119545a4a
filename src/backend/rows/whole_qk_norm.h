// The row kernels of RMSNorm over all queries and over all keys.
#pragma once

#include <cmath>
#include <cstdint>

#include "backend/rows/row_tools.h"

namespace grappe::rows {

// Part 0 is the queries, part 1 the keys, and part 2 the values.
constexpr Range columns_of_part(Heads heads, int64_t part) {
  if (part == 0) return {0, heads.query_columns()};
  return Range{part - 1, part}.scaled(heads.key_columns()).shifted(heads.query_columns());
}

GRAPPE_ROW_CODE inline float inverse_rms(const ops::ScaleQk& op, Floats squares, int64_t row,
                                         int64_t part) {
  const auto width = static_cast<float>(columns_of_part(op.all_heads, part).size());
  return 1 / sqrtf(squares(row, part) / width + op.eps);
}

template <class Runner>
void run(const ops::QkSquares& op, const Launch& launch, const Runner& runner) {
  const Floats qkv(launch.inputs[0]);
  const Floats squares(launch.outputs[0]);
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    for (int64_t part = 0; part < 2; ++part) {
      const Range columns = columns_of_part(op.heads, part);
      float sum = 0;
      for (int64_t i = columns.begin + lanes.index(); i < columns.end; i += lanes.count())
        sum += qkv(row, i) * qkv(row, i);
      sum = lanes.sum(sum);
      if (lanes.index() == 0) squares.set(row, part, sum);
    }
  });
}

template <class Runner>
void run(const ops::QkSquaresBackward& op, const Launch& launch, const Runner& runner) {
  const Floats dsquares(launch.inputs[0]);
  const Floats qkv(launch.inputs[1]);
  const Floats other(launch.inputs[2]);
  const Floats dqkv(launch.outputs[0]);
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    for (int64_t part = 0; part < 3; ++part) {
      const Range columns = columns_of_part(op.heads, part);
      const float factor = part < 2 ? 2 * dsquares(row, part) : 0;
      for (int64_t i = columns.begin + lanes.index(); i < columns.end; i += lanes.count())
        dqkv.set(row, i, other(row, i) + factor * qkv(row, i));
    }
  });
}

template <class Runner>
void run(const ops::ScaleQk& op, const Launch& launch, const Runner& runner) {
  const Floats qkv(launch.inputs[0]);
  const Floats squares(launch.inputs[1]);
  const Floats weight(launch.inputs[2]);
  const Floats y(launch.outputs[0]);
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    for (int64_t part = 0; part < 3; ++part) {
      const Range columns = columns_of_part(op.heads, part);
      const float scale = part < 2 ? inverse_rms(op, squares, row, part) : 1;
      for (int64_t i = columns.begin + lanes.index(); i < columns.end; i += lanes.count())
        y.set(row, i, qkv(row, i) * scale * (part < 2 ? weight(0, i) : 1));
    }
  });
}

template <class Runner>
void run(const ops::ScaleQkBackward& backward, const Launch& launch, const Runner& runner) {
  const ops::ScaleQk op = backward.forward;
  const Floats qkv(launch.inputs[0]);
  const Floats squares(launch.inputs[1]);
  const Floats weight(launch.inputs[2]);
  const Floats dy(launch.inputs[3]);
  const Floats dqkv(launch.outputs[0]);
  const Floats dsquares(launch.outputs[1]);
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    for (int64_t part = 0; part < 3; ++part) {
      const Range columns = columns_of_part(op.heads, part);
      const float scale = part < 2 ? inverse_rms(op, squares, row, part) : 1;
      float dscale = 0;
      for (int64_t i = columns.begin + lanes.index(); i < columns.end; i += lanes.count()) {
        const float weighted = dy(row, i) * (part < 2 ? weight(0, i) : 1);
        dscale += weighted * qkv(row, i);
        dqkv.set(row, i, weighted * scale);
      }
      dscale = lanes.sum(dscale);
      const auto width = static_cast<float>(columns_of_part(op.all_heads, part).size());
      if (part < 2 && lanes.index() == 0)
        dsquares.set(row, part, -dscale * scale * scale * scale / (2 * width));
    }
  });
}

// An item is some columns.
template <class Runner>
void run(const ops::ScaleQkWeightGradient& gradient, const Launch& launch, const Runner& runner) {
  const ops::ScaleQk op = gradient.forward;
  const bool accumulate = gradient.accumulate;
  const Floats qkv(launch.inputs[0]);
  const Floats squares(launch.inputs[1]);
  const Floats dy(launch.inputs[2]);
  auto* dweight = launch.outputs[0].as<float>();
  const Range rows{0, launch.inputs[0].rows};
  const int64_t width = op.weights();
  runner(ceil_div(width, kSummedColumns), [=] GRAPPE_ROW_CODE(int64_t tile, Runner::Lanes lanes) {
    sum_columns(lanes, rows, summed_columns(tile, width), accumulate, dweight,
                [&](int64_t row, int64_t i) {
                  return dy(row, i) * qkv(row, i) *
                         inverse_rms(op, squares, row, i < op.heads.query_columns() ? 0 : 1);
                });
  });
}

}  // namespace grappe::rows
