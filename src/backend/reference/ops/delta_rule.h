// The reference for the gated delta rule: its recurrence, token by token, and that in reverse.
#pragma once

#include <numeric>

#include "backend/reference/ops/attention.h"
#include "backend/reference/tools.h"

namespace grappe::reference {

// A query or a key, scaled to `length`.
struct ScaledVector {
  ScaledVector(const Matrix& qkv, int64_t row, int64_t first, int64_t size, double length)
      : row(row),
        first(first),
        length(length),
        values(&qkv.values[row * qkv.columns + first],
               &qkv.values[row * qkv.columns + first] + size) {
    norm = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 1e-6));
    for (double& value : values) value *= length / norm;
  }

  void backward(const std::vector<double>& gradient, Matrix& dqkv) const {
    const double along = std::inner_product(values.begin(), values.end(), gradient.begin(), 0.0);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      dqkv(row, first + i) += (gradient[i] * length - along * values[i] / length) / norm;
  }

  int64_t row;
  int64_t first;
  double length;
  std::vector<double> values;
  double norm = 0;
};

// One token of one value head.
struct DeltaStep {
  DeltaStep(const ops::DeltaHeads& heads, const Matrices& in, int64_t row, int64_t head,
            Matrix state)
      : heads(heads),
        row(row),
        head(head),
        q(in[0], row, head / heads.group() * heads.key_size, heads.key_size,
          std::pow(heads.key_size, -0.5)),
        k(in[0], row, heads.key_columns() + q.first, heads.key_size, 1),
        beta(in[1](row, head)),
        decay(std::exp(in[1](row, heads.values + head))),
        decayed(std::move(state)) {
    for (double& value : decayed.values) value *= decay;
    after = decayed;
    for (int64_t j = 0; j < heads.value_size; ++j) {
      double& error = errors.emplace_back(in[0](row, 2 * heads.key_columns() + column(j)));
      for (int64_t i = 0; i < heads.key_size; ++i) error -= k.values[i] * decayed(i, j);
      for (int64_t i = 0; i < heads.key_size; ++i) after(i, j) += k.values[i] * beta * error;
    }
  }

  int64_t column(int64_t j) const { return head * heads.value_size + j; }

  void write(Matrix& y) const {
    for (int64_t j = 0; j < heads.value_size; ++j) {
      y(row, column(j)) = 0;
      for (int64_t i = 0; i < heads.key_size; ++i) y(row, column(j)) += q.values[i] * after(i, j);
    }
  }

  // Turns the gradient of the state after the token into that of the state before it.
  void backward(const Matrix& dy, Matrix& dstate, Matrix& dqkv, Matrix& dgates) const {
    std::vector<double> dq(heads.key_size);
    std::vector<double> dk(heads.key_size);
    for (int64_t j = 0; j < heads.value_size; ++j) {
      double dchange = 0;
      for (int64_t i = 0; i < heads.key_size; ++i) {
        dq[i] += dy(row, column(j)) * after(i, j);
        dstate(i, j) += dy(row, column(j)) * q.values[i];
        dk[i] += dstate(i, j) * beta * errors[j];
        dchange += dstate(i, j) * k.values[i];
      }
      dgates(row, head) += dchange * errors[j];
      dqkv(row, 2 * heads.key_columns() + column(j)) = dchange * beta;
      for (int64_t i = 0; i < heads.key_size; ++i) {
        dk[i] -= dchange * beta * decayed(i, j);
        dstate(i, j) -= dchange * beta * k.values[i];
        dgates(row, heads.values + head) += dstate(i, j) * decayed(i, j);
        dstate(i, j) *= decay;
      }
    }
    q.backward(dq, dqkv);
    k.backward(dk, dqkv);
  }

  ops::DeltaHeads heads;
  int64_t row;
  int64_t head;
  ScaledVector q;
  ScaledVector k;
  double beta;
  double decay;
  Matrix decayed;
  Matrix after;
  std::vector<double> errors;
};

inline Matrix zero_state(const ops::DeltaHeads& heads) {
  return filled(heads.key_size, heads.value_size, DType::f32, 0);
}

inline std::vector<DeltaStep> steps_of_head(const ops::DeltaRule& op, const Matrices& in,
                                            int64_t head) {
  std::vector<DeltaStep> steps;
  for (const int64_t position : positions_of(in, op.seq_len, op.masks_documents))
    steps.emplace_back(op.heads, in, std::ssize(steps), head,
                       position == 0 ? zero_state(op.heads) : steps.back().after);
  return steps;
}

inline void compute(const ops::DeltaRule& op, const Matrices& in, Matrices& out) {
  sums(out[1]);
  for (int64_t head = 0; head < op.heads.values; ++head) {
    for (const DeltaStep& step : steps_of_head(op, in, head)) {
      step.write(out[0]);
      const int64_t next = step.row % op.seq_len + 1;
      if (next % ops::DeltaRule::kChunk != 0 || next == op.seq_len) continue;
      const int64_t chunk = step.row / op.seq_len * op.chunks() + next / ops::DeltaRule::kChunk;
      std::ranges::copy(step.after.values,
                        &out[1]((chunk * op.heads.values + head) * op.heads.key_size, 0));
    }
  }
}

constexpr ops::DeltaHeads kExampleDeltaHeads{
    .keys = 1, .values = 2, .key_size = 8, .value_size = 6};

// Their decays reach from almost none to almost all.
inline Matrix gates_from(Matrix noise) {
  const Matrix& values = noise;
  set_each(noise, [&](int64_t row, int64_t i) {
    return i < noise.columns / 2 ? sigmoid(values(row, i)) : -std::exp(2 * values(row, i) - 4);
  });
  noise.decode(noise.encode());
  return noise;
}

inline Example example(const ops::DeltaRule& /*op*/, Draws& draw) {
  const ops::DeltaRule op{.heads = kExampleDeltaHeads, .seq_len = static_cast<int32_t>(draw.rows)};
  return {op,
          {draw.random(draw.rows, op.heads.qkv_columns()),
           gates_from(draw.random(draw.rows, 4, DType::f32))},
          {filled(draw.rows, op.heads.value_columns(), draw.type, NAN),
           filled(op.chunks() * op.heads.state_rows(), op.heads.value_size, draw.type, NAN)},
          3};
}

inline void compute(const ops::DeltaRuleBackward& op, const Matrices& in, Matrices& out) {
  const auto positions = positions_of(in, op.forward.seq_len, op.forward.masks_documents);
  sums(out[0]);
  sums(out[1]);
  for (int64_t head = 0; head < op.forward.heads.values; ++head) {
    Matrix dstate = zero_state(op.forward.heads);
    for (auto steps = steps_of_head(op.forward, in, head); !steps.empty(); steps.pop_back()) {
      steps.back().backward(in[2], dstate, out[0], out[1]);
      if (positions[steps.back().row] == 0) sums(dstate);
    }
  }
}

// It has one chunk, so that the rounding of stored states plays no part.
inline Example example(const ops::DeltaRuleBackward& /*op*/, Draws& draw) {
  const ops::DeltaRule op{.heads = kExampleDeltaHeads, .seq_len = 32};
  const Matrix qkv = draw.random(draw.rows, op.heads.qkv_columns());
  const Matrix gates = gates_from(draw.random(draw.rows, 4, DType::f32));
  return {
      ops::DeltaRuleBackward{op},
      {qkv, gates, draw.random(draw.rows, op.heads.value_columns()),
       filled(draw.rows / op.seq_len * op.heads.state_rows(), op.heads.value_size, draw.type, 0)},
      {unwritten(qkv), unwritten(gates)},
      3};
}

inline void compute(const ops::CachedDeltaRule& op, const Matrices& in, Matrices& out) {
  const std::vector<int32_t> positions = in[2].as<int32_t>();
  const std::vector<int32_t> slots = in[3].as<int32_t>();
  sums(out[0]);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t head = 0; head < op.heads.values && slots[row] != kNoSlot; ++head) {
      Matrix state = zero_state(op.heads);
      double* stored = &out[1](slots[row] * op.heads.state_rows() + head * op.heads.key_size, 0);
      if (positions[row] > 0) std::copy_n(stored, state.values.size(), state.values.begin());
      const DeltaStep step(op.heads, in, row, head, state);
      step.write(out[0]);
      std::ranges::copy(step.after.values, stored);
    }
  }
}

inline Example example(const ops::CachedDeltaRule& /*op*/, Draws& draw) {
  Example all = example(ops::DeltaRule{}, draw);
  all.op = ops::CachedDeltaRule{kExampleDeltaHeads, 2};
  for (const Matrix& column : example_rows()) all.inputs.push_back(column);
  for (Matrix* cut : {all.inputs.data(), &all.inputs[1], all.outputs.data()}) {
    cut->rows = all.inputs.back().rows;
    cut->values.resize(cut->rows * cut->columns);
    cut->raw.clear();
  }
  all.outputs[1] =
      draw.random(2 * kExampleDeltaHeads.state_rows(), kExampleDeltaHeads.value_size, DType::f32);
  return all;
}

}  // namespace grappe::reference
