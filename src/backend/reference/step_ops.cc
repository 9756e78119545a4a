#include <cmath>

#include "backend/reference/reference.h"

namespace grappe::reference {
namespace {

std::vector<double> gradient_in(const Matrix& matrix) {
  if (matrix.is_float()) return matrix.values;
  std::vector<double> values;
  for (const int64_t units : matrix.as<int64_t>())
    values.push_back(static_cast<double>(units) / kGradientUnitsPerOne);
  return values;
}

template <class Change>
void change_totals(Matrix& matrix, const Change& change) {
  std::vector<StepTotals> totals = matrix.as<StepTotals>();
  change(totals.at(0));
  matrix = Matrix::of(totals, DType::i64);
}

void softmax_stats(const Matrix& logits, const std::vector<int32_t>& targets, int32_t first_id,
                   Matrix& stats) {
  stats.values.clear();
  for (int64_t row = 0; row < logits.rows; ++row) {
    const auto values = std::span(logits.values).subspan(row * logits.columns, logits.columns);
    const double most = std::ranges::max(values);
    double sum = 0;
    for (const double value : values) sum += std::exp(value - most);
    const int64_t at = targets[row] - first_id;
    stats.values.insert(stats.values.end(),
                        {most, sum, at >= 0 && at < logits.columns ? values[at] : 0});
  }
}

// Over the whole vocabulary.
void cross_entropy(const Matrices& in, Matrices& out) {
  const Matrix& logits = in[0];
  const std::vector<int32_t> targets = in[1].as<int32_t>();
  const double scale = in[2].as<StepScalars>().at(0).loss_scale;
  Matrix dlogits = filled(logits.rows, logits.columns, logits.type, 0);
  double loss = 0;
  for (int64_t row = 0; row < logits.rows; ++row) {
    if (targets[row] == kNoTarget) continue;
    double total = 0;
    for (int64_t i = 0; i < logits.columns; ++i) total += std::exp(logits(row, i));
    loss += std::log(total) - logits(row, targets[row]);
    for (int64_t i = 0; i < logits.columns; ++i)
      dlogits(row, i) = (std::exp(logits(row, i)) / total - (i == targets[row] ? 1 : 0)) * scale;
  }
  change_totals(out[0],
                [&](StepTotals& totals) { totals.loss += std::llrint(loss * kLossUnitsPerOne); });
  if (out.size() > 1) out[1] = dlogits;
}

void to_fixed(const Matrix& gradient, bool accumulates, Matrix& fixed) {
  std::vector<int64_t> units = fixed.as<int64_t>();
  for (size_t i = 0; i < units.size(); ++i)
    units[i] =
        (accumulates ? units[i] : 0) + std::llrint(gradient.values[i] * kGradientUnitsPerOne);
  fixed = Matrix::of(units, DType::i64);
}

void adamw(const std::vector<double>& gradient, const StepScalars& s, bool decays, Matrices& out) {
  for (size_t i = 0; i < gradient.size(); ++i) {
    const double g = gradient[i] * s.clip_scale;
    double& mean = out[1].values[i];
    double& power = out[2].values[i];
    mean = (1.0 - s.one_minus_beta1) * mean + s.one_minus_beta1 * g;
    power = s.beta2 * power + s.one_minus_beta2 * g * g;
    out[0].values[i] = out[0].values[i] * (decays ? s.weight_keep : 1) -
                       s.step_size * mean / (std::sqrt(power) * s.root_scale + s.eps);
  }
}

void outer_update(const StepScalars& s, Matrices& out) {
  for (size_t i = 0; i < out[0].values.size(); ++i) {
    double& outer_weights = out[1].values[i];
    double& momentum = out[2].values[i];
    const double g = outer_weights - out[0].values[i] * s.replica_share;
    momentum = s.outer_momentum * momentum + g;
    out[0].values[i] = outer_weights -= s.outer_lr * (g + s.outer_momentum * momentum);
  }
}

}  // namespace

bool answer_step(OpKind kind, const Matrices& in, Matrices& out, const Attributes& attributes) {
  switch (kind) {
    case OpKind::softmax_stats:
      softmax_stats(in[0], in[1].as<int32_t>(), attributes.first_id, out[0]);
      break;
    case OpKind::cross_entropy: cross_entropy(in, out); break;
    case OpKind::to_fixed: to_fixed(in[0], attributes.accumulate, out[0]); break;
    case OpKind::sum_squares:
      change_totals(out[0], [&](StepTotals& totals) {
        for (const double value : gradient_in(in[0])) totals.add_squares(value * value);
      });
      break;
    case OpKind::adamw:
      adamw(gradient_in(in[0]), in[1].as<StepScalars>().at(0), attributes.decays, out);
      break;
    case OpKind::outer_update: outer_update(in[0].as<StepScalars>().at(0), out); break;
    default: return false;
  }
  if (out.size() == 4) out[3].values = out[0].values;  // an update's narrow weights
  return true;
}

}  // namespace grappe::reference
