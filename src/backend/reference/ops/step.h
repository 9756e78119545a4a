// The reference of the sums of gradients, and of the optimizers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "backend/reference/tools.h"

namespace grappe::reference {

inline std::vector<double> gradient_in(const Matrix& matrix) {
  if (matrix.is_float()) return matrix.values;
  std::vector<double> values;
  for (const int64_t units : matrix.as<int64_t>())
    values.push_back(static_cast<double>(units) / kGradientUnitsPerOne);
  return values;
}

inline Matrix flat_floats(Draws& draw) {
  return draw.random(draw.rows * draw.width, 1, DType::f32);
}

inline void compute(const ops::ToFixedPoint& op, const Matrices& in, Matrices& out) {
  std::vector<int64_t> units = out[0].as<int64_t>();
  for (size_t i = 0; i < units.size(); ++i)
    units[i] = (op.accumulate ? units[i] : 0) + std::llrint(in[0].values[i] * kGradientUnitsPerOne);
  out[0] = Matrix::of(units, DType::i64);
}

inline Example example(const ops::ToFixedPoint& /*op*/, Draws& draw) {
  const Matrix gradient = flat_floats(draw);
  return {ops::ToFixedPoint{},
          {gradient, scalars({.fixed_limit = 100})},
          {Matrix::of(std::vector<int64_t>(gradient.rows), DType::i64), zero_totals()}};
}

inline void compute(const ops::SumSquares& /*op*/, const Matrices& in, Matrices& out) {
  change_totals(out[0], [&](StepTotals& totals) {
    for (const double value : gradient_in(in[0])) totals.add_squares(value * value);
  });
}

inline Example example(const ops::SumSquares& /*op*/, Draws& draw) {
  return {ops::SumSquares{}, {flat_floats(draw)}, {zero_totals()}};
}

// Master weights, two tensors of state of which the second is positive, and any bf16 weights.
inline Matrices updated_state(Draws& draw) {
  const int64_t size = draw.rows * draw.width;
  Matrices state = {flat_floats(draw), flat_floats(draw), filled(size, 1, DType::f32, 0.5)};
  if (draw.type != DType::f32) state.push_back(filled(size, 1, draw.type, NAN));
  return state;
}

inline void compute(const ops::AdamW& op, const Matrices& in, Matrices& out) {
  const std::vector<double> gradient = gradient_in(in[0]);
  const StepScalars s = in[1].as<StepScalars>().at(0);
  for (size_t i = 0; i < gradient.size(); ++i) {
    const double g = gradient[i] * s.clip_scale;
    double& mean = out[1].values[i];
    double& mean_square = out[2].values[i];
    mean = (1.0 - s.one_minus_beta1) * mean + s.one_minus_beta1 * g;
    mean_square = s.beta2 * mean_square + s.one_minus_beta2 * g * g;
    out[0].values[i] = out[0].values[i] * (op.decays ? s.weight_keep : 1) -
                       s.step_size * mean / (std::sqrt(mean_square) * s.root_scale + s.eps);
  }
  if (out.size() == 4) out[3].values = out[0].values;
}

inline Example example(const ops::AdamW& /*op*/, Draws& draw) {
  const StepScalars settings{.clip_scale = 0.5F,
                             .weight_keep = 0.9F,
                             .step_size = 0.3F,
                             .beta2 = 0.95F,
                             .one_minus_beta1 = 0.1F,
                             .one_minus_beta2 = 0.05F,
                             .root_scale = 1.5F,
                             .eps = 1e-2F};
  return {ops::AdamW{.decays = true}, {flat_floats(draw), scalars(settings)}, updated_state(draw)};
}

inline void compute(const ops::OuterUpdate& /*op*/, const Matrices& in, Matrices& out) {
  const StepScalars s = in[0].as<StepScalars>().at(0);
  for (size_t i = 0; i < out[0].values.size(); ++i) {
    double& outer_weights = out[1].values[i];
    double& momentum = out[2].values[i];
    const double g = outer_weights - out[0].values[i] * s.replica_weight;
    momentum = s.outer_momentum * momentum + g;
    outer_weights -= s.outer_lr * (g + s.outer_momentum * momentum);
    out[0].values[i] = outer_weights;
  }
  if (out.size() == 4) out[3].values = out[0].values;
}

inline Example example(const ops::OuterUpdate& /*op*/, Draws& draw) {
  const StepScalars settings{.outer_lr = 0.7F, .outer_momentum = 0.9F, .replica_weight = 0.25F};
  return {ops::OuterUpdate{}, {scalars(settings)}, updated_state(draw)};
}

}  // namespace grappe::reference
