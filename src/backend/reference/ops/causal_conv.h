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

// Each row as the convolution over its whole sequence, of which the cache has the end.
inline void compute(const ops::CachedConv& /*op*/, const Matrices& in, Matrices& out) {
  const std::vector<int32_t> positions = in[2].as<int32_t>();
  const std::vector<int32_t> slots = in[3].as<int32_t>();
  sums(out[0]);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    if (slots[row] == kNoSlot) continue;
    const int64_t last = positions[row];
    Matrices whole = {filled(last + 1, in[0].columns, in[0].type, 0), in[1]};
    set_each(whole[0], [&](int64_t position, int64_t i) {
      double& cached =
          out[1](int64_t{slots[row]} * ops::kMaxConvTaps + position % ops::kMaxConvTaps, i);
      return position < last ? cached : cached = in[0](row, i);
    });
    for (int64_t i = 0; i < in[0].columns; ++i) {
      const double sum = convolved(whole, last, last, i);
      out[0](row, i) = sum * sigmoid(sum);
    }
  }
}

inline Example example(const ops::CachedConv& /*op*/, Draws& draw) {
  const Matrices rows = example_rows();
  const Matrix x = draw.random(rows[0].rows, draw.width);
  return {ops::CachedConv{.slots = 2},
          {x, draw.random(draw.width, 4), rows[0], rows[1]},
          {unwritten(x), draw.random(int64_t{2} * ops::kMaxConvTaps, draw.width)}};
}

}  // namespace grappe::reference
