// The reference of RMSNorm over all queries and over all keys.
#pragma once

#include <cmath>
#include <cstdint>

#include "backend/reference/tools.h"

namespace grappe::reference {

// 0 for a query, 1 for a key, and 2 for a value.
inline int64_t part_of(Heads heads, int64_t column) {
  return column < heads.query_columns()
             ? 0
             : 1 + (column - heads.query_columns()) / heads.key_columns();
}

inline void compute(const ops::QkSquares& op, const Matrices& in, Matrices& out) {
  Matrix& squares = sums(out[0]);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t i = 0; part_of(op.heads, i) < 2; ++i)
      squares(row, part_of(op.heads, i)) += in[0](row, i) * in[0](row, i);
  }
}

inline Example example(const ops::QkSquares& /*op*/, Draws& draw) {
  return {ops::QkSquares{Draws::kHeads},
          {draw.random(draw.rows, Draws::kHeads.qkv_columns())},
          {filled(draw.rows, 2, DType::f32, NAN)}};
}

inline void compute(const ops::QkSquaresBackward& op, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t i) {
    const int64_t part = part_of(op.heads, i);
    return in[2](row, i) + (part < 2 ? 2 * in[1](row, i) * in[0](row, part) : 0);
  });
}

inline Example example(const ops::QkSquaresBackward& /*op*/, Draws& draw) {
  const Matrix qkv = draw.random(draw.rows, Draws::kHeads.qkv_columns());
  return {ops::QkSquaresBackward{Draws::kHeads},
          {draw.random(draw.rows, 2, DType::f32), qkv, draw.random(qkv.rows, qkv.columns)},
          {unwritten(qkv)}};
}

inline double normed_width(const ops::ScaleQk& op, int64_t column) {
  return static_cast<double>(part_of(op.heads, column) == 0 ? op.all_heads.query_columns()
                                                            : op.all_heads.key_columns());
}

inline double root_mean_square(const ops::ScaleQk& op, const Matrix& squares, int64_t row,
                               int64_t column) {
  return std::sqrt(squares(row, part_of(op.heads, column)) / normed_width(op, column) + op.eps);
}

inline void compute(const ops::ScaleQk& op, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t i) {
    return i < op.weights() ? in[0](row, i) / root_mean_square(op, in[1], row, i) * in[2](i, 0)
                            : in[0](row, i);
  });
}

inline Example example(const ops::ScaleQk& /*op*/, Draws& draw) {
  const ops::ScaleQk op{
      .heads = Draws::kHeads, .all_heads = {.query = 4, .key_value = 2, .size = 32}, .eps = 0.01F};
  const Example squares = example(ops::QkSquares{}, draw);
  const Matrix& qkv = squares.inputs[0];
  return {
      op,
      {qkv, answer(squares.op, squares.inputs, squares.outputs)[0], draw.random(op.weights(), 1)},
      {unwritten(qkv)}};
}

inline void compute(const ops::ScaleQkBackward& op, const Matrices& in, Matrices& out) {
  Matrix& dsquares = sums(out[1]);
  set_each(out[0], [&](int64_t row, int64_t i) {
    if (i >= op.forward.weights()) return in[3](row, i);
    const double root = root_mean_square(op.forward, in[1], row, i);
    const double dx = in[3](row, i) * in[2](i, 0) / root;
    dsquares(row, part_of(op.forward.heads, i)) -=
        dx * in[0](row, i) / (2 * root * root * normed_width(op.forward, i));
    return dx;
  });
}

inline Example example(const ops::ScaleQkBackward& /*op*/, Draws& draw) {
  const Example forward = example(ops::ScaleQk{}, draw);
  const Matrices& in = forward.inputs;
  return {ops::ScaleQkBackward{forward.op.as<ops::ScaleQk>()},
          {in[0], in[1], in[2], draw.random(in[0].rows, in[0].columns)},
          {unwritten(in[0]), unwritten(in[1])}};
}

inline void compute(const ops::ScaleQkWeightGradient& op, const Matrices& in, Matrices& out) {
  Matrix& dweight = sums(out[0], op.accumulate);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t i = 0; i < dweight.rows; ++i)
      dweight(i, 0) += in[2](row, i) * in[0](row, i) / root_mean_square(op.forward, in[1], row, i);
  }
}

inline Example example(const ops::ScaleQkWeightGradient& /*op*/, Draws& draw) {
  const Example forward = example(ops::ScaleQk{}, draw);
  const Matrices& in = forward.inputs;
  return {ops::ScaleQkWeightGradient{.forward = forward.op.as<ops::ScaleQk>(), .accumulate = true},
          {in[0], in[1], draw.random(in[0].rows, in[0].columns)},
          {draw.random(in[2].rows, 1, DType::f32)}};
}

}  // namespace grappe::reference
