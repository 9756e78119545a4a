// The reference of RMSNorm, over tokens and over heads.
#pragma once

#include <cmath>
#include <cstdint>

#include "backend/reference/tools.h"

namespace grappe::reference {

// Part of a row, as wide as the weight is long.
struct NormSpan {
  NormSpan(const Matrix& x, const Matrix& weight, int64_t row, int64_t first, double eps,
           double offset)
      : x(x), weight(weight), row(row), first(first), offset(offset) {
    for (int64_t i = 0; i < weight.rows; ++i) rms += std::pow(x(row, first + i), 2) / width;
    rms = std::sqrt(rms + eps);
  }

  void forward(Matrix& y) const {
    for (int64_t i = 0; i < weight.rows; ++i)
      y(row, first + i) = x(row, first + i) / rms * (offset + weight(i, 0));
  }

  void backward(const Matrix& dy, Matrix& dx, Matrix& dweight) const {
    double drms = 0;
    for (int64_t i = 0; i < weight.rows; ++i)
      drms -= dy(row, first + i) * (offset + weight(i, 0)) * x(row, first + i) / (rms * rms);
    for (int64_t i = 0; i < weight.rows; ++i) {
      const double value = x(row, first + i);
      dx(row, first + i) =
          dy(row, first + i) * (offset + weight(i, 0)) / rms + drms * value / width / rms;
      dweight(i, 0) += dy(row, first + i) * value / rms;
    }
  }

  const Matrix& x;
  const Matrix& weight;
  int64_t row;
  int64_t first;
  double offset;
  double width = static_cast<double>(weight.rows);
  double rms = 0;
};

constexpr float kExampleEps = 1e-5F;

inline void compute(const ops::RmsNorm& op, const Matrices& in, Matrices& out) {
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t first = 0; first < in[0].columns; first += in[1].rows)
      NormSpan(in[0], in[1], row, first, op.eps, op.weight_offset).forward(out[0]);
  }
}

inline Example example(const ops::RmsNorm& /*op*/, Draws& draw) {
  const Matrix x = draw.activation();
  return {ops::RmsNorm{kExampleEps}, {x, draw.random(draw.width, 1)}, {unwritten(x)}};
}

inline void compute(const ops::AddRmsNorm& op, const Matrices& in, Matrices& out) {
  set_each(out[1], [&](int64_t row, int64_t i) { return in[0](row, i) + in[1](row, i); });
  Matrix sum = out[1];
  sum.decode(sum.encode());  // the norm is of the sum as it is stored
  compute(op.norm, {sum, in[2]}, out);
}

inline Example example(const ops::AddRmsNorm& /*op*/, Draws& draw) {
  const Matrix x = draw.activation();
  return {ops::AddRmsNorm{{.eps = kExampleEps, .weight_offset = 1}},
          {x, draw.activation(), draw.random(draw.width, 1)},
          {unwritten(x), unwritten(x)}};
}

inline void compute(const ops::RmsNormBackward& op, const Matrices& in, Matrices& out) {
  sums(out[1], op.accumulate);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t first = 0; first < in[0].columns; first += in[2].rows)
      NormSpan(in[1], in[2], row, first, op.forward.eps, op.forward.weight_offset)
          .backward(in[0], out[0], out[1]);
  }
  if (in.size() == 4)
    set_each(out[0], [&](int64_t row, int64_t i) { return out[0](row, i) + in[3](row, i); });
}

inline Example example(const ops::RmsNormBackward& /*op*/, Draws& draw) {
  const Matrix x = draw.activation();
  return {ops::RmsNormBackward{.forward = {kExampleEps}},
          {draw.activation(), x, draw.random(draw.width, 1)},
          {unwritten(x), draw.random(draw.width, 1, DType::f32)}};
}

// Calls visit(row, first column, 0 for a query head or 1 for a key head).
template <class Visit>
void for_each_normed_head(Heads heads, int64_t rows, const Visit& visit) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t head = 0; head < heads.query + heads.key_value; ++head)
      visit(row, head * heads.size, head < heads.query ? 0 : 1);
  }
}

inline void compute(const ops::QkNorm& op, const Matrices& in, Matrices& out) {
  out[0].values = in[0].values;
  for_each_normed_head(op.heads, in[0].rows, [&](int64_t row, int64_t first, int which) {
    NormSpan(in[0], in[1 + which], row, first, op.eps, op.weight_offset).forward(out[0]);
  });
}

inline Example example(const ops::QkNorm& /*op*/, Draws& draw) {
  const Matrix qkv = draw.random(draw.rows, Draws::kHeads.qkv_columns());
  const Matrix weight = draw.random(Draws::kHeads.size, 1);
  return {ops::QkNorm{Draws::kHeads, kExampleEps}, {qkv, weight, weight}, {unwritten(qkv)}};
}

inline void compute(const ops::QkNormBackward& op, const Matrices& in, Matrices& out) {
  out[0].values = in[0].values;
  sums(out[1], op.accumulate);
  sums(out[2], op.accumulate);
  for_each_normed_head(op.forward.heads, in[0].rows, [&](int64_t row, int64_t first, int which) {
    NormSpan(in[1], in[2 + which], row, first, op.forward.eps, op.forward.weight_offset)
        .backward(in[0], out[0], out[1 + which]);
  });
}

inline Example example(const ops::QkNormBackward& /*op*/, Draws& draw) {
  const Matrix qkv = draw.random(draw.rows, Draws::kHeads.qkv_columns());
  const Matrix weight = draw.random(Draws::kHeads.size, 1);
  const Matrix dweight = draw.random(Draws::kHeads.size, 1, DType::f32);
  return {ops::QkNormBackward{.forward = {Draws::kHeads, kExampleEps}},
          {draw.random(qkv.rows, qkv.columns), qkv, weight, weight},
          {unwritten(qkv), dweight, dweight}};
}

}  // namespace grappe::reference
