// The row kernels of the router, and of load balancing. An item is a token, unless it says
// otherwise.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "backend/rows/row_tools.h"
#include "ir/step_values.h"

namespace grappe::rows {

// One token's scores. Those of a softmax are not yet divided by their sum.
class Scores {
 public:
  template <class Lanes>
  GRAPPE_ROW_CODE Scores(Lanes lanes, const ops::Router& router, Floats logits, int64_t token)
      : logits_(logits), token_(token), is_sigmoid_(router.scores == ops::Router::Scores::sigmoid) {
    if (is_sigmoid_) return;
    for (int64_t i = lanes.index(); i < logits.columns(); i += lanes.count())
      max_ = fmaxf(max_, logits(token, i));
    max_ = lanes.max(max_);
  }

  GRAPPE_ROW_CODE float operator()(int64_t expert) const {
    const float logit = logits_(token_, expert);
    return is_sigmoid_ ? 1 / (1 + expf(-logit)) : expf(logit - max_);
  }
  // The derivative of a score by its logit.
  GRAPPE_ROW_CODE float slope(float score) const {
    return is_sigmoid_ ? score * (1 - score) : score;
  }
  template <class Lanes>
  GRAPPE_ROW_CODE float total(Lanes lanes) const {
    float sum = 0;
    for (int64_t i = lanes.index(); i < logits_.columns(); i += lanes.count()) sum += (*this)(i);
    return lanes.sum(sum) + kTiny;
  }
  // What the scores of the chosen experts, whose sum is `chosen`, are divided by.
  template <class Lanes>
  GRAPPE_ROW_CODE float divisor(Lanes lanes, const ops::Router& router, float chosen) const {
    if (router.normalizes) return chosen + kTiny;
    return is_sigmoid_ ? 1 : total(lanes);
  }

 private:
  static constexpr float kTiny = 1e-20F;

  Floats logits_;
  int64_t token_;
  bool is_sigmoid_;
  float max_ = -FLT_MAX;
};

struct Choice {
  float key = INFINITY;
  int32_t index = -1;
};

// The next after `previous`, in the order of falling keys and then of rising indices.
template <class Lanes, class Key>
GRAPPE_ROW_CODE Choice next_best(Lanes lanes, int32_t count, Choice previous, Key key_of) {
  Choice best{-INFINITY, INT32_MAX};
  for (int32_t i = lanes.index(); i < count; i += lanes.count()) {
    const float key = key_of(i);
    const bool is_later = key < previous.key || (key == previous.key && i > previous.index);
    if (is_later && (key > best.key || best.index == INT32_MAX)) best = {key, i};
  }
  const float top = lanes.max(best.key);
  return {top, lanes.min(best.key == top ? best.index : INT32_MAX)};
}

// One bit for each group within which the token may choose.
template <class Lanes, class Key>
GRAPPE_ROW_CODE uint64_t best_groups(Lanes lanes, const ops::Router& router, Key key_of) {
  if (router.chosen_groups == router.groups) return ~uint64_t{0};
  const int32_t size = router.experts / router.groups;
  const auto two_best = [&](int32_t group) {
    float first = -INFINITY;
    float second = -INFINITY;
    for (int32_t expert = group * size; expert < (group + 1) * size; ++expert) {
      const float key = key_of(expert);
      second = fmaxf(second, fminf(first, key));
      first = fmaxf(first, key);
    }
    return first + second;
  };
  uint64_t groups = 0;
  Choice choice;
  for (int32_t i = 0; i < router.chosen_groups; ++i) {
    choice = next_best(lanes, router.groups, choice, two_best);
    groups |= uint64_t{1} << choice.index;
  }
  return groups;
}

template <class Runner>
void run(const ops::Route& op, const Launch& launch, const Runner& runner) {
  const ops::Router router = op.router;
  const Floats logits(launch.inputs[0]);
  const float* bias = router.has_bias ? launch.inputs[1].as<float>() : nullptr;
  const bool has_shares = launch.inputs.size() > (router.has_bias ? 2 : 1);
  const float* shares = has_shares ? launch.inputs.back().as<float>() : nullptr;
  auto* all_weights = launch.outputs[0].as<float>();
  auto* all_experts = launch.outputs[1].as<int32_t>();
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t token, Runner::Lanes lanes) {
    float* weights = all_weights + token * router.choices;
    int32_t* experts = all_experts + token * router.choices;
    if (shares != nullptr && shares[token] == 0) {
      for (int64_t i = lanes.index(); i < router.choices; i += lanes.count()) {
        weights[i] = 0;
        experts[i] = ops::kUnrouted;
      }
      return;
    }
    const Scores scores(lanes, router, logits, token);
    // Never NaN, and above the key of an expert outside the groups.
    const auto key_of = [&](int32_t expert) {
      return fmaxf(-FLT_MAX,
                   bias != nullptr ? scores(expert) + bias[expert] : logits(token, expert));
    };
    const uint64_t groups = best_groups(lanes, router, key_of);
    const int32_t group_size = router.experts / router.groups;
    const auto key_within_groups = [&](int32_t expert) {
      const bool is_open = router.groups == 1 || (groups >> (expert / group_size) & 1U) != 0;
      return is_open ? key_of(expert) : -INFINITY;
    };
    float chosen = 0;
    Choice choice;
    for (int32_t i = 0; i < router.choices; ++i) {
      choice = next_best(lanes, router.experts, choice, key_within_groups);
      const float score = scores(choice.index);
      chosen += score;
      if (lanes.index() > 0) continue;
      experts[i] = choice.index;
      weights[i] = score;
    }
    const float factor = router.scale / scores.divisor(lanes, router, chosen);
    for (int32_t i = 0; lanes.index() == 0 && i < router.choices; ++i) weights[i] *= factor;
  });
}

template <class Runner>
void run(const ops::RouteBackward& op, const Launch& launch, const Runner& runner) {
  const ops::Router router = op.forward.router;
  const Floats dweights(launch.inputs[0]);
  const Floats logits(launch.inputs[1]);
  const auto* all_experts = launch.inputs[2].as<int32_t>();
  const Floats dlogits(launch.outputs[0]);
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t token, Runner::Lanes lanes) {
    const int32_t* experts = all_experts + token * router.choices;
    if (experts[0] == ops::kUnrouted)
      return set_run(lanes, dlogits, token, 0, router.experts,
                     [](int64_t /*expert*/) { return 0.0F; });
    const Scores scores(lanes, router, logits, token);
    float chosen = 0;
    float weighted = 0;
    for (int32_t i = 0; i < router.choices; ++i) {
      const float score = scores(experts[i]);
      chosen += score;
      weighted += score * dweights(token, i);
    }
    const float divisor = scores.divisor(lanes, router, chosen);
    const bool divides_by_all = !router.normalizes && router.scores == ops::Router::Scores::softmax;
    set_run(lanes, dlogits, token, 0, router.experts, [&](int64_t expert) {
      float dscore = divides_by_all ? -weighted / divisor : 0;
      for (int32_t i = 0; i < router.choices; ++i) {
        if (experts[i] == expert)
          dscore += dweights(token, i) - (router.normalizes ? weighted / divisor : 0);
      }
      return dscore == 0 ? 0 : dscore * router.scale / divisor * scores.slope(scores(expert));
    });
  });
}

// An item is one expert for one sequence.
template <class Runner>
void run(const ops::CountChoices& op, const Launch& launch, const Runner& runner) {
  const Operand choices = launch.inputs[0];
  const auto* experts = choices.as<int32_t>();
  auto* counts = launch.outputs[0].as<int32_t>();
  runner(launch.outputs[0].size(), [=] GRAPPE_ROW_CODE(int64_t item, Runner::Lanes lanes) {
    const int64_t sequence = item / op.experts;
    const auto expert = static_cast<int32_t>(item % op.experts);
    const Range own = Range{sequence, sequence + 1}
                          .scaled(op.run.seq_len)
                          .shifted(-op.run.first_token)
                          .intersect({0, choices.rows})
                          .scaled(choices.columns);
    int32_t count = 0;
    for (int64_t i = own.begin + lanes.index(); i < own.end; i += lanes.count())
      count += experts[i] == expert ? 1 : 0;
    count = lanes.sum(count);
    if (lanes.index() == 0) counts[item] = count;
  });
}

// The counts of all context ranks, for the balance loss and the loads.
struct Counts {
  explicit Counts(const Operand& x) : data(x.as<int32_t>()), rows(x.rows), experts(x.columns) {}

  // The sum over every `step`-th row.
  constexpr int64_t of(int64_t expert, int64_t first_row = 0, int64_t step = 1) const {
    int64_t count = 0;
    for (int64_t row = first_row; row < rows; row += step) count += data[row * experts + expert];
    return count;
  }

  const int32_t* data;
  int64_t rows;
  int64_t experts;
};

// One token's balance loss, which is the sum of pressure(e) scores(e) / total over the experts.
struct TokenBalance {
  template <class Lanes>
  GRAPPE_ROW_CODE TokenBalance(Lanes lanes, const ops::BalanceLoss& op, Floats logits, Counts all,
                               int64_t token)
      : scores(lanes, op.router, logits, token),
        counts(all),
        sequence(op.run.sequence_of(token)),
        sequences(op.run.sequences),
        total(scores.total(lanes)) {
    float choices = 0;
    for (int64_t i = lanes.index(); i < counts.experts; i += lanes.count()) {
      choices += pressure(i);
      loss += pressure(i) * scores(i);
    }
    per_count = static_cast<float>(op.router.experts * op.router.choices) / lanes.sum(choices);
    loss = lanes.sum(loss) * per_count / total;
  }

  GRAPPE_ROW_CODE float pressure(int64_t expert) const {
    return per_count * static_cast<float>(counts.of(expert, sequence, sequences));
  }

  Scores scores;
  Counts counts;
  int64_t sequence;
  int64_t sequences;
  float total;
  float per_count = 1;
  float loss = 0;
};

// One further item adds to the loads.
template <class Runner>
void run(const ops::BalanceLoss& op, const Launch& launch, const Runner& runner) {
  const Floats logits(launch.inputs[0]);
  const Counts counts(launch.inputs[1]);
  const auto* shares = launch.inputs[2].as<float>();
  auto* totals = launch.outputs[0].as<StepTotals>();
  auto* loads = launch.outputs[1].as<int64_t>();
  const int64_t tokens = launch.inputs[0].rows;
  runner(tokens + 1, [=] GRAPPE_ROW_CODE(int64_t token, Runner::Lanes lanes) {
    if (token == tokens) {
      for (int64_t i = lanes.index(); i < counts.experts; i += lanes.count())
        loads[i] += op.counts_load ? counts.of(i) : 0;
      return;
    }
    if (shares[token] == 0 || op.scale == 0) return;
    const float loss =
        TokenBalance(lanes, op, logits, counts, token).loss * shares[token] * op.scale;
    // What is not finite also shows in the model's own loss.
    if (lanes.index() == 0 && fabsf(loss) < kMaxTokenLoss)
      lanes.add(totals->balance_loss, llrintf(loss * kLossUnitsPerOne));
  });
}

template <class Runner>
void run(const ops::BalanceLossBackward& op, const Launch& launch, const Runner& runner) {
  const ops::BalanceLoss loss = op.forward;
  const Floats logits(launch.inputs[0]);
  const Counts counts(launch.inputs[1]);
  const auto* shares = launch.inputs[2].as<float>();
  const auto* scalars = launch.inputs[3].as<StepScalars>();
  const Floats dlogits(launch.outputs[0]);
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t token, Runner::Lanes lanes) {
    const float factor = shares[token] * loss.scale * loss.weight * scalars->loss_scale;
    if (factor == 0)
      return set_run(lanes, dlogits, token, 0, counts.experts,
                     [](int64_t /*expert*/) { return 0.0F; });
    const TokenBalance balance(lanes, loss, logits, counts, token);
    set_run(lanes, dlogits, token, 0, counts.experts, [&](int64_t expert) {
      const float dscore = (balance.pressure(expert) - balance.loss) / balance.total;
      return factor * dscore * balance.scores.slope(balance.scores(expert));
    });
  });
}

// It has one item.
template <class Runner>
void run(const ops::LoadGradient& op, const Launch& launch, const Runner& runner) {
  const Counts counts(launch.inputs[0]);
  auto* dbias = launch.outputs[0].as<float>();
  runner(1, [=] GRAPPE_ROW_CODE(int64_t /*item*/, Runner::Lanes lanes) {
    int64_t total = 0;
    for (int64_t i = lanes.index(); i < counts.experts; i += lanes.count()) total += counts.of(i);
    total = lanes.sum(total);
    for (int64_t i = lanes.index(); i < counts.experts; i += lanes.count()) {
      const int64_t excess = op.counts_load ? counts.of(i) * counts.experts - total : 0;
      dbias[i] =
          static_cast<float>(excess) * ops::LoadGradient::kUnit + (op.accumulate ? dbias[i] : 0);
    }
  });
}

// It has one item.
template <class Runner>
void run(const ops::SignUpdate& op, const Launch& launch, const Runner& runner) {
  const Operand gradient = launch.inputs[0];
  const float* floats = gradient.type == DType::f32 ? gradient.as<float>() : nullptr;
  const auto* integers = gradient.as<int64_t>();
  auto* weights = launch.outputs[0].as<float>();
  const int64_t count = gradient.size();
  runner(1, [=] GRAPPE_ROW_CODE(int64_t /*item*/, Runner::Lanes lanes) {
    for (int64_t i = lanes.index(); i < count; i += lanes.count()) {
      const float value = floats != nullptr ? floats[i] : static_cast<float>(integers[i]);
      if (value != 0) weights[i] -= copysignf(op.step, value);
    }
  });
}

}  // namespace grappe::rows
