// The reference for the gates of attention, of shared experts and of the delta rule.
#pragma once

#include "backend/reference/tools.h"

namespace grappe::reference {

inline void compute(const ops::Gate& op, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t i) {
    const double gate = in[1](row, i % in[1].columns);
    return in[0](row, i) * sigmoid(gate) * (op.is_silu ? gate : 1);
  });
}

inline Example example(const ops::Gate& /*op*/, Draws& draw) {
  const Matrix x = draw.activation();
  return {ops::Gate{.is_silu = true}, {x, draw.activation()}, {unwritten(x)}};
}

inline void compute(const ops::GateBackward& op, const Matrices& in, Matrices& out) {
  compute(op.forward, {in[2], in[1]}, out);
  sums(out[1]);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t i = 0; i < in[0].columns; ++i) {
      const double gate = in[1](row, i % in[1].columns);
      const double slope = sigmoid(gate) * sigmoid(-gate);
      out[1](row, i % in[1].columns) += in[2](row, i) * in[0](row, i) *
                                        (op.forward.is_silu ? sigmoid(gate) + gate * slope : slope);
    }
  }
}

inline Example example(const ops::GateBackward& /*op*/, Draws& draw) {
  const Matrix x = draw.activation();
  const Matrix gates = draw.random(draw.rows, 1);
  return {ops::GateBackward{}, {x, gates, draw.activation()}, {unwritten(x), unwritten(gates)}};
}

// Which of the two parts has a column of the projection, and where.
inline std::pair<int, int64_t> part_with_column(Heads heads, int64_t column) {
  if (column >= 2 * heads.query_columns()) return {0, column - heads.query_columns()};
  return {column / heads.size % 2, column / heads.size / 2 * heads.size + column % heads.size};
}

inline void compute(const ops::SplitQueryGates& op, const Matrices& in, Matrices& out) {
  for (int64_t i = 0; i < in[0].columns; ++i) {
    const auto [part, column] = part_with_column(op.heads, i);
    for (int64_t row = 0; row < in[0].rows; ++row) out[part](row, column) = in[0](row, i);
  }
}

inline Example example(const ops::SplitQueryGates& /*op*/, Draws& draw) {
  constexpr Heads kHeads = Draws::kHeads;
  return {ops::SplitQueryGates{kHeads},
          {draw.random(draw.rows, kHeads.qkv_columns() + kHeads.query_columns())},
          {filled(draw.rows, kHeads.qkv_columns(), draw.type, NAN),
           filled(draw.rows, kHeads.query_columns(), draw.type, NAN)}};
}

inline void compute(const ops::SplitQueryGatesBackward& op, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t i) {
    const auto [part, column] = part_with_column(op.heads, i);
    return in[part](row, column);
  });
}

inline Example example(const ops::SplitQueryGatesBackward& /*op*/, Draws& draw) {
  const Example forward = example(ops::SplitQueryGates{}, draw);
  return {ops::SplitQueryGatesBackward{Draws::kHeads},
          answer(forward.op, forward.inputs, forward.outputs),
          {unwritten(forward.inputs[0])}};
}

inline void compute(const ops::DeltaGates& /*op*/, const Matrices& in, Matrices& out) {
  const int64_t heads = in[1].rows;
  set_each(out[0], [&](int64_t row, int64_t i) {
    if (i < heads) return sigmoid(in[0](row, i));
    return -std::exp(in[1](i - heads, 0)) *
           std::log1p(std::exp(in[0](row, i) + in[2](i - heads, 0)));
  });
}

inline Example example(const ops::DeltaGates& /*op*/, Draws& draw) {
  return {ops::DeltaGates{},
          {draw.random(draw.rows, 6), draw.random(3, 1), draw.random(3, 1)},
          {filled(draw.rows, 6, DType::f32, NAN)}};
}

inline void compute(const ops::DeltaGatesBackward& op, const Matrices& in, Matrices& out) {
  const int64_t heads = in[1].rows;
  const Matrix gates = answer(ops::DeltaGates{}, in, {in[3]})[0];
  sums(out[1], op.accumulate);
  sums(out[2], op.accumulate);
  set_each(out[0], [&](int64_t row, int64_t i) {
    if (i < heads) return in[3](row, i) * gates(row, i) * (1 - gates(row, i));
    const int64_t head = i - heads;
    const double da =
        -in[3](row, i) * std::exp(in[1](head, 0)) * sigmoid(in[0](row, i) + in[2](head, 0));
    out[1](head, 0) += in[3](row, i) * gates(row, i);
    out[2](head, 0) += da;
    return da;
  });
}

inline Example example(const ops::DeltaGatesBackward& /*op*/, Draws& draw) {
  Matrices inputs = example(ops::DeltaGates{}, draw).inputs;
  inputs.push_back(draw.random(draw.rows, 6, DType::f32));
  const Matrix sum = draw.random(3, 1, DType::f32);
  return {ops::DeltaGatesBackward{.accumulate = true}, inputs, {unwritten(inputs[0]), sum, sum}, 3};
}

}  // namespace grappe::reference
