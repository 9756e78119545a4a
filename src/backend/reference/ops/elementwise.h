// The reference of the ops that work on each element alone.
#pragma once

#include <numbers>

#include <cmath>
#include <cstdint>

#include "backend/reference/tools.h"

namespace grappe::reference {

inline void compute(const ops::Add& /*op*/, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t i) { return in[0](row, i) + in[1](row, i); });
}

inline Example example(const ops::Add& /*op*/, Draws& draw) {
  const Matrix x = draw.activation();
  return {ops::Add{}, {x, draw.activation()}, {unwritten(x)}};
}

inline void compute(const ops::Scale& op, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t i) { return in[0](row, i) * op.factor; });
}

inline Example example(const ops::Scale& /*op*/, Draws& draw) {
  const Matrix x = draw.random(draw.rows, draw.width + 3);
  return {ops::Scale{.factor = 0.22F}, {x}, {unwritten(x)}};
}

inline void compute(const ops::AddBias& /*op*/, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t i) { return in[0](row, i) + in[1](i, 0); });
}

inline Example example(const ops::AddBias& /*op*/, Draws& draw) {
  const Matrix x = draw.activation();
  return {ops::AddBias{}, {x, draw.random(draw.width, 1)}, {unwritten(x)}};
}

inline void compute(const ops::BiasGradient& op, const Matrices& in, Matrices& out) {
  Matrix& dbias = sums(out[0], op.accumulate);
  for (int64_t i = 0; i < std::ssize(in[0].values); ++i)
    dbias(i % dbias.rows, 0) += in[0].values[i];
}

inline Example example(const ops::BiasGradient& /*op*/, Draws& draw) {
  return {ops::BiasGradient{}, {draw.activation()}, {draw.random(draw.width, 1, DType::f32)}};
}

// What the gate is multiplied by to give its activation, and the slope of that.
inline std::pair<double, double> opening_of(const ops::SwiGlu& op, double gate) {
  if (!op.is_gelu) return {sigmoid(gate), sigmoid(gate) * (1 - sigmoid(gate))};
  const double factor = std::sqrt(2 / std::numbers::pi);
  const double tangent = std::tanh(factor * (gate + 0.044715 * std::pow(gate, 3)));
  return {(1 + tangent) / 2,
          (1 - tangent * tangent) / 2 * factor * (1 + 3 * 0.044715 * gate * gate)};
}

inline void compute(const ops::SwiGlu& op, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t i) {
    return in[0](row, i) * opening_of(op, in[0](row, i)).first * in[0](row, out[0].columns + i);
  });
}

inline Example example(const ops::SwiGlu& /*op*/, Draws& draw) {
  return {ops::SwiGlu{},
          {draw.random(draw.rows, 2 * draw.width)},
          {filled(draw.rows, draw.width, draw.type, NAN)}};
}

inline void compute(const ops::SwiGluBackward& op, const Matrices& in, Matrices& out) {
  const int64_t width = in[0].columns;
  set_each(out[0], [&](int64_t row, int64_t column) {
    const int64_t i = column % width;
    const double gate = in[1](row, i);
    const auto [opening, slope] = opening_of(op.forward, gate);
    if (column >= width) return in[0](row, i) * gate * opening;
    return in[0](row, i) * in[1](row, width + i) * (opening + gate * slope);
  });
  if (out.size() == 1) return;
  Matrices y = {out[1]};
  compute(op.forward, {in[1]}, y);
  out[1] = y[0];
}

inline Example example(const ops::SwiGluBackward& /*op*/, Draws& draw) {
  const Matrix gate_up = draw.random(draw.rows, 2 * draw.width);
  const Matrix dy = draw.activation();
  return {ops::SwiGluBackward{}, {dy, gate_up}, {unwritten(gate_up), unwritten(dy)}};
}

inline void compute(const ops::Cast& /*op*/, const Matrices& in, Matrices& out) {
  out[0].values = in[0].values;
}

inline Example example(const ops::Cast& /*op*/, Draws& draw) {
  return {ops::Cast{}, {draw.activation()}, {filled(draw.rows, draw.width, DType::f32, NAN)}};
}

inline void compute(const ops::Zero& /*op*/, const Matrices& /*in*/, Matrices& out) {
  sums(out[0]);
}

inline Example example(const ops::Zero& /*op*/, Draws& draw) {
  return {ops::Zero{}, {}, {draw.activation()}};
}

}  // namespace grappe::reference
