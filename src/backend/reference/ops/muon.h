// The reference of Muon's ops.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "backend/reference/ops/step.h"
#include "backend/reference/tools.h"

namespace grappe::reference {

// For each element of a run, its index in the stack.
inline std::vector<int64_t> stack_indices(const ops::StackWindow& w, int64_t size) {
  std::vector<int64_t> all;
  for (int64_t matrix = 0; std::ssize(all) < w.first + size; ++matrix) {
    for (int64_t row = w.first_row; row < w.first_row + w.box_rows; ++row) {
      for (int64_t column = w.first_column; column < w.first_column + w.box_columns; ++column) {
        const int64_t within =
            w.rows > w.columns ? column * w.rows + row : row * w.columns + column;
        all.push_back(matrix * w.rows * w.columns + within);
      }
    }
  }
  return {all.begin() + w.first, all.begin() + w.first + size};
}

// The run ends in the second of two tall matrices.
inline constexpr ops::StackWindow kExampleWindow{.rows = 50,
                                                 .columns = 40,
                                                 .first_row = 25,
                                                 .first_column = 3,
                                                 .box_rows = 25,
                                                 .box_columns = 37,
                                                 .first = 100};
inline constexpr int64_t kExampleRun = 1500;

inline void compute(const ops::MuonLookahead& op, const Matrices& in, Matrices& out) {
  const std::vector<double> gradient = gradient_in(in[0]);
  const double norm = std::sqrt(in[2].as<StepTotals>().at(0).squared_norm());
  const double clip = op.clip_norm > 0 ? std::min(1.0, op.clip_norm / (norm + 1e-6)) : 1;
  const std::vector<int64_t> indices = stack_indices(op.window, std::ssize(gradient));
  for (size_t i = 0; i < gradient.size(); ++i) {
    const double added = (1.0 - op.momentum) * clip * gradient[i];
    out[0].values[indices[i]] = op.momentum * (op.momentum * in[1].values[i] + added) + added;
  }
}

inline Example example(const ops::MuonLookahead& /*op*/, Draws& draw) {
  Matrix totals = zero_totals();
  change_totals(totals, [](StepTotals& each) { each.add_squares(9); });
  return {
      ops::MuonLookahead{.window = kExampleWindow, .momentum = 0.75F, .clip_norm = 2},
      {draw.random(kExampleRun, 1, DType::f32), draw.random(kExampleRun, 1, DType::f32), totals},
      {draw.random(2, kExampleWindow.rows * kExampleWindow.columns)}};
}

inline void compute(const ops::NormalizeMatrices& op, const Matrices& in, Matrices& out) {
  const int64_t rows = in[0].rows / op.matrices;
  std::vector<double> squares(op.matrices);
  sums(out[1]);
  for (int64_t i = 0; i < std::ssize(in[0].values); ++i) {
    const int64_t row = i / in[0].columns;
    out[1].values[row] += in[0].values[i] * in[0].values[i];
    squares[row / rows] += in[0].values[i] * in[0].values[i];
  }
  set_each(out[0], [&](int64_t row, int64_t i) {
    return in[0](row, i) / std::max(1e-7, std::sqrt(squares[row / rows]));
  });
  std::vector<int32_t> offsets(op.matrices + 1);
  for (int32_t i = 0; i <= op.matrices; ++i) offsets[i] = static_cast<int32_t>(i * rows);
  out[2] = Matrix::of(offsets, DType::i32);
}

inline Example example(const ops::NormalizeMatrices& /*op*/, Draws& draw) {
  const Matrix x = draw.random(draw.rows, draw.width + 1);
  return {ops::NormalizeMatrices{.matrices = 2},
          {x},
          {unwritten(x), filled(x.rows, 1, DType::f32, NAN),
           Matrix::of(std::vector<int32_t>(3, -1), DType::i32)}};
}

inline void compute(const ops::NewtonSchulzFactor& /*op*/, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t i) {
    return (row % in[0].columns == i ? 3.4445 : 0) - 4.775 * in[0](row, i) + 2.0315 * in[1](row, i);
  });
}

inline Example example(const ops::NewtonSchulzFactor& /*op*/, Draws& draw) {
  const Matrix gram = draw.random(draw.rows, draw.length);
  return {
      ops::NewtonSchulzFactor{}, {gram, draw.random(draw.rows, draw.length)}, {unwritten(gram)}};
}

inline void compute(const ops::TakeFromStack& op, const Matrices& in, Matrices& out) {
  const std::vector<int64_t> indices = stack_indices(op.window, std::ssize(out[0].values));
  for (size_t i = 0; i < indices.size(); ++i) out[0].values[i] = in[0].values[indices[i]];
}

inline Example example(const ops::TakeFromStack& /*op*/, Draws& draw) {
  return {ops::TakeFromStack{kExampleWindow},
          {draw.random(2, kExampleWindow.rows * kExampleWindow.columns)},
          {filled(kExampleRun, 1, draw.type, NAN)}};
}

inline void compute(const ops::MuonUpdate& op, const Matrices& in, Matrices& out) {
  const std::vector<double> gradient = gradient_in(in[0]);
  const StepScalars s = in[2].as<StepScalars>().at(0);
  for (size_t i = 0; i < gradient.size(); ++i) {
    out[0].values[i] = out[0].values[i] * s.weight_keep - in[1].values[i] * s.lr * op.lr_scale;
    out[1].values[i] =
        op.momentum * out[1].values[i] + (1.0 - op.momentum) * s.clip_scale * gradient[i];
  }
  if (out.size() == 3) out[2].values = out[0].values;
}

inline Example example(const ops::MuonUpdate& /*op*/, Draws& draw) {
  Matrices state = updated_state(draw);
  state.erase(state.begin() + 2);
  return {ops::MuonUpdate{.momentum = 0.75F, .lr_scale = 3},
          {flat_floats(draw), draw.random(state[0].rows, 1),
           scalars({.lr = 0.1F, .clip_scale = 0.5F, .weight_keep = 0.9F})},
          state};
}

}  // namespace grappe::reference
