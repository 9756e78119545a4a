// The reference for the causal convolution.
#pragma once

#include "backend/reference/ops/attention.h"
#include "backend/reference/tools.h"

namespace grappe::reference {

// Calls visit(tap, the row that it multiplies) for the taps that lie within the row's document.
template <class Visit>
void for_each_tap(int64_t taps, int64_t row, int64_t position, const Visit& visit) {
  for (int64_t tap = std::max<int64_t>(0, taps - 1 - position); tap < taps; ++tap)
    visit(tap, row - (taps - 1) + tap);
}

inline double convolved(const Matrices& in, int64_t row, int64_t position, int64_t channel) {
  double sum = 0;
  for_each_tap(in[1].columns, row, position, [&](int64_t tap, int64_t source) {
    sum += in[1](channel, tap) * in[0](source, channel);
  });
  return sum;
}

inline void compute(const ops::CausalConv& op, const Matrices& in, Matrices& out) {
  const auto positions = positions_of(in, op.seq_len, op.masks_documents);
  set_each(out[0], [&](int64_t row, int64_t channel) {
    const double sum = convolved(in, row, positions[row], channel);
    return sum * sigmoid(sum);
  });
}

inline Example example(const ops::CausalConv& /*op*/, Draws& draw) {
  const Matrix x = draw.activation();
  return {ops::CausalConv{.seq_len = draw.length}, {x, draw.random(draw.width, 4)}, {unwritten(x)}};
}

inline void compute(const ops::CausalConvBackward& op, const Matrices& in, Matrices& out) {
  const auto positions = positions_of(in, op.forward.seq_len, op.forward.masks_documents);
  sums(out[0]);
  sums(out[1], op.accumulate);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t channel = 0; channel < in[0].columns; ++channel) {
      const double sum = convolved(in, row, positions[row], channel);
      const double dsum = in[2](row, channel) * sigmoid(sum) * (1 + sum * sigmoid(-sum));
      for_each_tap(in[1].columns, row, positions[row], [&](int64_t tap, int64_t source) {
        out[0](source, channel) += dsum * in[1](channel, tap);
        out[1](channel, tap) += dsum * in[0](source, channel);
      });
    }
  }
}

inline Example example(const ops::CausalConvBackward& /*op*/, Draws& draw) {
  const Matrix x = draw.activation();
  return {ops::CausalConvBackward{.forward = {.seq_len = draw.length}, .accumulate = true},
          {x, draw.random(draw.width, 4), draw.activation()},
          {unwritten(x), draw.random(draw.width, 4, DType::f32)},
          2};
}

// As the convolution over all positions so far, of which the cache has the last.
inline void compute(const ops::CachedConv& /*op*/, const Matrices& in, Matrices& out) {
  const StepScalars step = in[2].as<StepScalars>().at(0);
  const int64_t first = step.position;
  Matrix& cache = out[1];
  Matrices whole = {filled(first + in[0].rows - step.padding_rows, in[0].columns, in[0].type, 0),
                    in[1]};
  set_each(whole[0], [&](int64_t row, int64_t i) {
    return row < first ? cache(row % cache.rows, i)
                       : cache(row % cache.rows, i) = in[0](row - first, i);
  });
  set_each(out[0], [&](int64_t row, int64_t i) {
    const double sum =
        first + row < whole[0].rows ? convolved(whole, first + row, first + row, i) : 0;
    return sum * sigmoid(sum);
  });
}

inline Example example(const ops::CachedConv& /*op*/, Draws& draw) {
  const Matrix x = draw.activation();
  return {ops::CachedConv{},
          {x, draw.random(draw.width, 4), scalars({.position = 6, .padding_rows = 3})},
          {unwritten(x), draw.random(ops::kMaxConvTaps, draw.width)}};
}

}  // namespace grappe::reference
