// The reference of the router and of load balancing. Gradients are central differences.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "backend/reference/tools.h"

namespace grappe::reference {

using Numbers = std::vector<double>;

inline Numbers row_of(const Matrix& x, int64_t row) {
  return {x.values.begin() + row * x.columns, x.values.begin() + (row + 1) * x.columns};
}

inline double total_of(const Numbers& numbers) {
  return std::reduce(numbers.begin(), numbers.end());
}

inline Numbers scores_of(const ops::Router& router, Numbers logits) {
  const bool is_sigmoid = router.scores == ops::Router::Scores::sigmoid;
  for (double& each : logits) each = is_sigmoid ? sigmoid(each) : std::exp(each);
  const double total = is_sigmoid ? 1 : total_of(logits);
  for (double& each : logits) each /= total;
  return logits;
}

// The indices of the largest keys, the largest first.
inline std::vector<int32_t> largest(const Numbers& keys, int32_t count) {
  std::vector<int32_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t i) { return -keys[i]; });
  order.resize(count);
  return order;
}

inline std::vector<int32_t> choose_experts(const ops::Router& router, const Numbers& keys) {
  const int64_t size = router.experts / router.groups;
  Numbers of_groups;
  for (auto first = keys.begin(); first != keys.end(); first += size) {
    Numbers own(first, first + size);
    std::ranges::sort(own);
    of_groups.push_back(own.back() + (size > 1 ? own[size - 2] : 0));
  }
  Numbers open(keys.size(), -HUGE_VAL);
  for (const int64_t group : largest(of_groups, router.chosen_groups))
    std::copy_n(keys.begin() + group * size, size, open.begin() + group * size);
  return largest(open, router.choices);
}

inline Numbers weights_of(const ops::Router& router, const Numbers& logits,
                          const int32_t* experts) {
  const Numbers scores = scores_of(router, logits);
  Numbers weights(router.choices);
  for (int32_t i = 0; i < router.choices; ++i) weights[i] = scores[experts[i]];
  const double total = router.normalizes ? total_of(weights) : 1;
  for (double& weight : weights) weight *= router.scale / total;
  return weights;
}

// The derivative of function(token, its logits) by each logit.
template <class Function>
void differentiate_rows(const Matrix& logits, Matrix& dlogits, const Function& function) {
  constexpr double kStep = 1e-5;
  set_each(dlogits, [&](int64_t token, int64_t expert) {
    Numbers moved = row_of(logits, token);
    moved[expert] += kStep;
    const double above = function(token, moved);
    moved[expert] -= 2 * kStep;
    return (above - function(token, moved)) / (2 * kStep);
  });
}

inline void compute(const ops::Route& op, const Matrices& in, Matrices& out) {
  const ops::Router& router = op.router;
  const bool has_shares = in.size() > (router.has_bias ? 2 : 1);
  std::vector<int32_t> all(out[0].values.size(), ops::kUnrouted);
  sums(out[0]);
  for (int64_t token = 0; token < in[0].rows; ++token) {
    if (has_shares && in.back().values[token] == 0) continue;
    Numbers keys = scores_of(router, row_of(in[0], token));
    for (int32_t i = 0; router.has_bias && i < router.experts; ++i) keys[i] += in[1].values[i];
    const std::vector<int32_t> experts = choose_experts(router, keys);
    std::ranges::copy(experts, &all[token * router.choices]);
    std::ranges::copy(weights_of(router, row_of(in[0], token), experts.data()), &out[0](token, 0));
  }
  out[1] = integers(all, router.choices);
}

inline constexpr ops::Router kExampleRouter{.experts = 12,
                                            .choices = 3,
                                            .groups = 3,
                                            .chosen_groups = 2,
                                            .scale = 2.5F,
                                            .scores = ops::Router::Scores::sigmoid,
                                            .has_bias = true};

inline Matrix example_shares(const Draws& draw) {
  Matrix shares = filled(draw.rows, 1, DType::f32, 0.75);
  shares(3, 0) = 0;
  return shares;
}

inline Example example(const ops::Route& /*op*/, Draws& draw) {
  return {
      ops::Route{kExampleRouter},
      {draw.random(draw.rows, 12), normal(12, 1, DType::f32, 0.2, 1), example_shares(draw)},
      {filled(draw.rows, 3, DType::f32, NAN), integers(std::vector<int32_t>(draw.rows * 3), 3)}};
}

// Each token's experts under kExampleRouter.
inline Matrix example_choices(Draws& draw) {
  const Example route = example(ops::Route{}, draw);
  return answer(route.op, route.inputs, route.outputs)[1];
}

inline void compute(const ops::RouteBackward& op, const Matrices& in, Matrices& out) {
  const ops::Router& router = op.forward.router;
  const std::vector<int32_t> all = in[2].as<int32_t>();
  differentiate_rows(in[1], out[0], [&](int64_t token, const Numbers& logits) {
    const int32_t* experts = &all[token * router.choices];
    if (experts[0] == ops::kUnrouted) return 0.0;
    const Numbers weights = weights_of(router, logits, experts);
    return std::inner_product(weights.begin(), weights.end(), row_of(in[0], token).begin(), 0.0);
  });
}

inline Example example(const ops::RouteBackward& /*op*/, Draws& draw) {
  const Matrix logits = draw.random(draw.rows, 12);
  return {ops::RouteBackward{{kExampleRouter}},
          {draw.random(draw.rows, 3, DType::f32), logits, example_choices(draw)},
          {unwritten(logits)}};
}

inline void compute(const ops::CountChoices& op, const Matrices& in, Matrices& out) {
  std::vector<int32_t> counts(int64_t{op.run.sequences} * op.experts);
  for (int64_t i = 0; const int32_t expert : in[0].as<int32_t>()) {
    const int64_t token = op.run.first_token + i++ / in[0].columns;
    if (expert != ops::kUnrouted) ++counts[token / op.run.seq_len * op.experts + expert];
  }
  out[0] = integers(counts, op.experts);
}

// The tokens begin within the first sequence, and end within the third.
inline ops::TokenRun example_run(const Draws& draw) {
  return {.sequences = 3, .seq_len = draw.length, .first_token = 5};
}

inline Example example(const ops::CountChoices& /*op*/, Draws& draw) {
  return {ops::CountChoices{.experts = 12, .run = example_run(draw)},
          {example_choices(draw)},
          {integers(std::vector<int32_t>(36, -1), 12)}};
}

// The sum of every `step`-th row.
inline Numbers summed_counts(const Matrix& counts, int64_t first_row = 0, int64_t step = 1) {
  Numbers all(counts.columns);
  for (int64_t i = 0; const int32_t count : counts.as<int32_t>()) {
    if (i / counts.columns % step == first_row) all[i % counts.columns] += count;
    ++i;
  }
  return all;
}

// With its share and the op's scale.
inline double token_balance(const ops::BalanceLoss& op, const Matrices& in, int64_t token,
                            const Numbers& logits) {
  if (in[2].values[token] == 0) return 0;
  const Numbers counts =
      summed_counts(in[1], (op.run.first_token + token) / op.run.seq_len, op.run.sequences);
  const Numbers scores = scores_of(op.router, logits);
  const double tokens = total_of(counts) / op.router.choices;
  const double products = std::inner_product(counts.begin(), counts.end(), scores.begin(), 0.0);
  return op.router.experts * products / tokens / total_of(scores) * in[2].values[token] * op.scale;
}

inline void compute(const ops::BalanceLoss& op, const Matrices& in, Matrices& out) {
  change_totals(out[0], [&](StepTotals& totals) {
    for (int64_t token = 0; token < in[0].rows; ++token)
      totals.balance_loss +=
          std::llround(token_balance(op, in, token, row_of(in[0], token)) * kLossUnitsPerOne);
  });
  std::vector<int64_t> loads = out[1].as<int64_t>();
  const Numbers counts = summed_counts(in[1]);
  for (size_t i = 0; op.counts_load && i < loads.size(); ++i) loads[i] += std::llround(counts[i]);
  out[1] = integers(loads, op.router.experts);
}

// Those of two context ranks.
inline Matrix example_counts() {
  std::vector<int32_t> counts(72);
  for (int32_t i = 0; i < 72; ++i) counts[i] = i * i % 11;
  return integers(counts, 12);
}

inline Example example(const ops::BalanceLoss& /*op*/, Draws& draw) {
  return {ops::BalanceLoss{.router = {.experts = 12, .choices = 3},
                           .run = example_run(draw),
                           .scale = 0.5F,
                           .weight = 0.25F},
          {draw.random(draw.rows, 12), example_counts(), example_shares(draw),
           scalars({.loss_scale = 0.1F})},
          {zero_totals(), integers(std::vector<int64_t>(12, 7), 12)}};
}

inline void compute(const ops::BalanceLossBackward& op, const Matrices& in, Matrices& out) {
  const double factor = double{op.forward.weight} * in[3].as<StepScalars>().at(0).loss_scale;
  differentiate_rows(in[0], out[0], [&](int64_t token, const Numbers& logits) {
    return factor * token_balance(op.forward, in, token, logits);
  });
}

inline Example example(const ops::BalanceLossBackward& /*op*/, Draws& draw) {
  const Example forward = example(ops::BalanceLoss{}, draw);
  return {ops::BalanceLossBackward{forward.op.as<ops::BalanceLoss>()},
          forward.inputs,
          {unwritten(forward.inputs[0])}};
}

inline void compute(const ops::LoadGradient& op, const Matrices& in, Matrices& out) {
  const Numbers counts = summed_counts(in[0]);
  Matrix& dbias = sums(out[0], op.accumulate);
  for (int64_t i = 0; op.counts_load && i < dbias.rows; ++i)
    dbias(i, 0) +=
        (counts[i] * static_cast<double>(dbias.rows) - total_of(counts)) * ops::LoadGradient::kUnit;
}

inline Example example(const ops::LoadGradient& /*op*/, Draws& /*draw*/) {
  return {ops::LoadGradient{.accumulate = true},
          {example_counts()},
          {filled(12, 1, DType::f32, 0x1p-20)}};
}

inline void compute(const ops::SignUpdate& op, const Matrices& in, Matrices& out) {
  Numbers gradient = in[0].values;
  if (!in[0].is_float()) std::ranges::copy(in[0].as<int64_t>(), std::back_inserter(gradient));
  for (size_t i = 0; i < gradient.size(); ++i) {
    if (gradient[i] != 0) out[0].values[i] += gradient[i] > 0 ? -op.step : op.step;
  }
}

inline Example example(const ops::SignUpdate& /*op*/, Draws& draw) {
  Matrix gradient = draw.random(1, draw.width, DType::f32);
  gradient(0, 1) = 0;
  return {ops::SignUpdate{0.125F}, {gradient}, {draw.random(1, draw.width, DType::f32)}};
}

}  // namespace grappe::reference
