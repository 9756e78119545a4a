// The reference of the losses.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/reference/tools.h"
#include "base/token.h"

namespace grappe::reference {

inline void compute(const ops::SoftmaxStats& op, const Matrices& in, Matrices& out) {
  const Matrix& logits = in[0];
  const std::vector<int32_t> targets = in[1].as<int32_t>();
  Matrix& stats = out[0];
  stats.values.clear();
  for (int64_t row = 0; row < logits.rows; ++row) {
    const auto values = std::span(logits.values).subspan(row * logits.columns, logits.columns);
    const double row_max = std::ranges::max(values);
    double sum = 0;
    for (const double value : values) sum += std::exp((value - row_max) / op.temperature);
    const int64_t at = targets[row] - op.first_id;
    stats.values.insert(stats.values.end(),
                        {row_max / op.temperature, sum,
                         at >= 0 && at < logits.columns ? values[at] / op.temperature : 0});
  }
}

inline Example example(const ops::SoftmaxStats& /*op*/, Draws& draw) {
  return {ops::SoftmaxStats{},
          {draw.activation(), draw.ids()},
          {filled(1, draw.rows * kRowStatsFloats, DType::f32, NAN)}};
}

// Over the whole vocabulary.
inline void compute(const ops::CrossEntropy& op, const Matrices& in, Matrices& out) {
  const Matrix& logits = in[0];
  const std::vector<int32_t> targets = in[1].as<int32_t>();
  Matrix dlogits = filled(logits.rows, logits.columns, logits.type, 0);
  double loss = 0;
  for (int64_t row = 0; row < logits.rows; ++row) {
    if (targets[row] == kNoTarget) continue;
    const double scale =
        op.weighs_tokens ? in[2](row, 0) : in[2].as<StepScalars>().at(0).loss_scale;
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

inline Example example(const ops::CrossEntropy& /*op*/, Draws& draw) {
  const Matrix logits = draw.activation();
  return {ops::CrossEntropy{},
          {logits, draw.ids(), scalars({.loss_scale = 0.25F})},
          {zero_totals(), unwritten(logits)}};
}

// The stats of a whole vocabulary, for each logits and temperature in turn, as a device stores
// them.
inline Matrix stats_of(const std::vector<std::pair<Matrix, float>>& softmaxes,
                       const Matrix& targets) {
  Matrix all{.rows = 1};
  for (const auto& [logits, temperature] : softmaxes) {
    Matrices out(1);
    compute(ops::SoftmaxStats{.temperature = temperature}, {logits, targets}, out);
    all.values.insert(all.values.end(), out[0].values.begin(), out[0].values.end());
  }
  all.columns = std::ssize(all.values);
  all.decode(all.encode());
  return all;
}

// Over the whole vocabulary, so it needs no stats.
inline void compute(const ops::DistillationLoss& op, const Matrices& in, Matrices& out) {
  const std::vector<int32_t> targets = in[2].as<int32_t>();
  const double scale = in[4].as<StepScalars>().at(0).loss_scale;
  const double heat = op.temperature;
  double loss = 0;
  sums(out[1]);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    if (targets[row] == kNoTarget) continue;
    const auto softmax = [&](const Matrix& logits, double temperature) {
      std::vector<double> values(logits.columns);
      double total = 0;
      for (int64_t i = 0; i < logits.columns; ++i)
        total += values[i] = std::exp(logits(row, i) / temperature);
      for (double& value : values) value /= total;
      return values;
    };
    const std::vector<double> plain = softmax(in[0], 1);
    const std::vector<double> student = softmax(in[0], heat);
    const std::vector<double> teacher = softmax(in[1], heat);
    loss -= (1 - op.weight) * std::log(plain[targets[row]]);
    for (int64_t i = 0; i < in[0].columns; ++i) {
      loss += op.weight * heat * heat * teacher[i] * std::log(teacher[i] / student[i]);
      out[1](row, i) = scale * ((1 - op.weight) * (plain[i] - (i == targets[row] ? 1 : 0)) +
                                op.weight * heat * (student[i] - teacher[i]));
    }
  }
  change_totals(out[0],
                [&](StepTotals& totals) { totals.loss += std::llrint(loss * kLossUnitsPerOne); });
}

inline Example example(const ops::DistillationLoss& /*op*/, Draws& draw) {
  const Matrix student = draw.activation();
  const Matrix teacher = draw.activation();
  const Matrix stats = stats_of({{student, 1}, {student, 2}, {teacher, 2}}, draw.ids());
  return {ops::DistillationLoss{.weight = 0.25F, .temperature = 2},
          {student, teacher, draw.ids(), stats, scalars({.loss_scale = 0.25F})},
          {zero_totals(), unwritten(student)}};
}

// With the stats of the whole vocabulary.
inline void compute(const ops::PreferenceLoss& op, const Matrices& in, Matrices& out) {
  const std::vector<int32_t> targets = in[0].as<int32_t>();
  const std::vector<int32_t> sides = in[1].as<int32_t>();
  std::vector<std::vector<size_t>> pairs;  // their tokens
  for (size_t i = 0; i < sides.size(); ++i) {
    if (sides[i] == kChosenSide && (i == 0 || sides[i - 1] != kChosenSide)) pairs.emplace_back();
    if (sides[i] != kNoSide) pairs.back().push_back(i);
  }
  const auto sign = [&](size_t i) { return sides[i] == kChosenSide ? 1 : -1; };
  sums(out[1]);
  sums(out[2]);
  for (const std::vector<size_t>& pair : pairs) {
    double margin = 0;
    for (const size_t i : pair) {
      const double* stats = &in[3].values[i * kRowStatsFloats];
      if (targets[i] != kNoTarget) margin += sign(i) * (stats[2] - stats[0] - std::log(stats[1]));
    }
    const double reward = op.beta * (margin - in[2].values[pair[0]]);
    const double sigmoid = 1 / (1 + std::exp(-reward));
    for (const size_t i : pair) {
      out[1].values[i] =
          sign(i) * (1 - sigmoid) * op.beta * in[4].as<StepScalars>().at(0).loss_scale;
      out[2].values[i] = margin;
    }
    change_totals(out[0], [&](StepTotals& totals) {
      totals.loss += std::llrint(-std::log(sigmoid) * kLossUnitsPerOne);
      totals.reward_margin += std::llrint(reward * kLossUnitsPerOne);
      totals.pairs_won += reward > 0 ? 1 : 0;
    });
  }
}

inline Example example(const ops::PreferenceLoss& /*op*/, Draws& draw) {
  // Two pairs that touch, and then padding.
  constexpr std::array kSides = {1, 1, 2, 2, 2, 1, 1, 1, 1, 2, 2, 0, 0, 0, 0, 0};
  std::vector<int32_t> sides(draw.rows);
  for (size_t i = 0; i < sides.size(); ++i) sides[i] = kSides.at(i % kSides.size());
  const Matrix floats = draw.random(draw.rows, 1, DType::f32);
  return {ops::PreferenceLoss{.beta = 0.3F},
          {draw.ids(), Matrix::of(sides, DType::i32), floats,
           stats_of({{draw.activation(), 1}}, draw.ids()), scalars({.loss_scale = 0.25F})},
          {zero_totals(), unwritten(floats), unwritten(floats)}};
}

}  // namespace grappe::reference
