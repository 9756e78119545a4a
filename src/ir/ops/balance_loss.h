// Load balancing of experts, by a loss for each sequence or by the router's bias. Neither depends
// on which sequences share a micro-batch or a rank.
#pragma once

#include "ir/op_definition.h"
#include "ir/ops/route.h"

namespace grappe::ops {

// Which sequences a rank's tokens belong to. Under context parallelism it has only some.
struct TokenRun {
  int32_t sequences = 1;  // of the micro-batch
  int32_t seq_len = 1;
  int32_t first_token = 0;

  constexpr int64_t sequence_of(int64_t token) const { return (first_token + token) / seq_len; }
  auto operator<=>(const TokenRun&) const = default;
};

// How many of each sequence's tokens chose each expert.
struct CountChoices {
  static constexpr std::string_view kName = "count_choices";
  static constexpr OpRole kRole = OpRole::inference;

  int32_t experts = 0;
  TokenRun run{};

  void declare(Signature& s) const {
    s.input("experts", {.type = DType::i32});
    s.output("counts", {.rows = run.sequences, .columns = experts, .type = DType::i32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = Placement::replicated, .outputs = Placement::replicated};
  }

  auto operator<=>(const CountChoices&) const = default;
};

struct BalanceLossBackward;

// A token's loss is experts * sum(f p), where p is its scores divided by their sum, and f is the
// fraction of its sequence's tokens that chose each expert. Even routing gives `choices`. The op
// adds the losses, times their shares and `scale`, to the totals, and the counts to the loads.
struct BalanceLoss {
  static constexpr std::string_view kName = "balance_loss";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr bool kIsAuxiliaryLoss = true;
  using Backward = BalanceLossBackward;

  Router router{};
  TokenRun run{};
  float scale = 1;          // 1 / the sparse layers; 0 on all tensor ranks but the first
  float weight = 0;         // of the loss in the gradient
  bool counts_load = true;  // one of the ranks that have the same counts does

  TensorType declare_inputs(Signature& s) const {
    const TensorType logits = s.input("logits", {.columns = router.experts});
    s.input("counts of each context rank", {.columns = router.experts, .type = DType::i32});
    s.input("balance shares", {.elements = logits.rows, .type = DType::f32});
    s.scalars_input();
    return logits;
  }
  void declare(Signature& s) const {
    declare_inputs(s);
    if (router.has_bias) s.input("bias", {.elements = router.experts, .type = DType::f32});
    s.totals_output();
    s.output("loads", {.elements = router.experts, .type = DType::i64});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& context) {
    if (context.rank > 0) {
      scale = 0;
      counts_load = false;
    }
    return {.inputs = Placement::replicated, .outputs = Placement::replicated};
  }
  void backward(BackwardContext& pass) const;

  auto operator<=>(const BalanceLoss&) const = default;
};

struct BalanceLossBackward {
  static constexpr std::string_view kName = "balance_loss_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  BalanceLoss forward{};

  void declare(Signature& s) const { s.output("dlogits", like(forward.declare_inputs(s))); }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const BalanceLossBackward&) const = default;
};

// What takes the place of the bias's gradient: each expert's count above the mean. It is a whole
// number of kUnit, so its sums are exact.
struct LoadGradient {
  static constexpr std::string_view kName = "load_gradient";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr float kUnit = 0x1p-24F;  // for 1 / experts of a token

  bool counts_load = true;
  bool accumulate = false;

  static void declare(Signature& s) {
    const int64_t experts = s.input("counts", {.type = DType::i32}).columns;
    s.output("dbias", {.rows = experts, .columns = 1, .type = DType::f32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const LoadGradient&) const = default;
};

inline void BalanceLoss::backward(BackwardContext& pass) const {
  if (weight > 0) {
    pass.emit(BalanceLossBackward{.forward = *this},
              {pass.input(0), pass.input(1), pass.input(2), pass.input(3)}, {0});
  }
  if (router.has_bias) pass.emit(LoadGradient{.counts_load = counts_load}, {pass.input(1)}, {4});
}

}  // namespace grappe::ops
