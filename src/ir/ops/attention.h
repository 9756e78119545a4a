// Causal grouped-query attention over whole sequences, as in training.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <ranges>
#include <string_view>
#include <vector>

#include "ir/op_definition.h"

namespace grappe::ops {

struct AttentionBackward;

struct Attention {
  static constexpr std::string_view kName = "attention";
  static constexpr OpRole kRole = OpRole::layer;
  using Backward = AttentionBackward;

  Heads heads{};
  int32_t seq_len = 0;
  float softmax_scale = 0;
  // A sequence holds several documents, which do not see each other. Each token's position in its
  // document is then the last input.
  bool masks_documents = false;
  // Each head has a further score, which takes weight from the keys and has no value. The
  // log-sum-exp includes it.
  bool has_sinks = false;
  int32_t first_sink = 0;  // under context parallelism, the operand also has those of other ranks
  int32_t window = 0;      // if above 0, a query sees only that many keys, its own included
  // Ranks that have the same heads divide each sequence's queries. The outputs are 0 at the others.
  int32_t query_parts = 1;
  int32_t query_part = 0;

  // The sum of the keys that the queries before a position see. A query's own key counts half.
  double keys_before(int64_t position) const {
    const auto all = static_cast<double>(position);
    const double beyond = window > 0 ? std::max(0.0, all - window) : 0;
    return (all * all - beyond * beyond) / 2;
  }
  // The parts have equal work, so the later ones are shorter.
  Range queries() const {
    if (query_parts == 1) return {0, seq_len};
    const auto start_of = [&](int32_t part) {
      return *std::ranges::partition_point(std::views::iota(0, seq_len), [&](int32_t position) {
        return keys_before(position) * query_parts < keys_before(seq_len) * part;
      });
    };
    return {start_of(query_part), start_of(query_part + 1)};
  }

  void declare(Signature& s) const {
    s.require(softmax_scale > 0 && seq_len > 0, "the softmax scale or the length is not set");
    const TensorType qkv = s.input("qkv", {.columns = heads.qkv_columns()});
    if (has_sinks) s.input("sinks", {.columns = 1, .type = qkv.type});
    if (masks_documents) s.token_input("positions", qkv.rows);
    s.output("y", {.rows = qkv.rows, .columns = heads.query_columns(), .type = qkv.type});
    s.output("log-sum-exp",
             {.rows = qkv.rows / seq_len * heads.query, .columns = seq_len, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const {
    // Two matmuls, each over the scores that the causal mask and the window leave.
    const int64_t sequences = operands.inputs[0].rows / seq_len;
    const double keys = keys_before(seq_len) / query_parts;
    return {.flops = 4 * keys * static_cast<double>(sequences * heads.query_columns()),
            .bytes = operands.bytes(),
            .is_attention = true};
  }
  ShardingRule shard(ShardingContext& context) {
    heads = context.local_heads(heads);
    return {.inputs = Placement::columns, .outputs = Placement::columns};
  }
  void backward(BackwardContext& pass) const;
  auto operator<=>(const Attention&) const = default;
};

struct AttentionBackward {
  static constexpr std::string_view kName = "attention_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  Attention forward{};
  bool deterministic = false;

  void declare(Signature& s) const {
    const Heads heads = forward.heads;
    const TensorType dy = s.input("dy", {.columns = heads.query_columns()});
    const TensorType qkv =
        s.input("qkv", {.rows = dy.rows, .columns = heads.qkv_columns(), .type = dy.type});
    s.input("y", like(dy));
    s.input("log-sum-exp", {.elements = dy.rows * heads.query, .type = DType::f32});
    if (forward.masks_documents) s.token_input("positions", dy.rows);
    s.output("dqkv", like(qkv));
  }
  Cost cost(const OperandTypes& operands) const {
    Cost cost = forward.cost(operands);
    cost.repeated_flops = cost.flops / 2;  // the scores
    cost.flops *= 2;
    return cost;
  }
  auto operator<=>(const AttentionBackward&) const = default;
};

struct SinkGradient {
  static constexpr std::string_view kName = "sink_gradient";
  static constexpr OpRole kRole = OpRole::kernel;

  Attention forward{};
  bool accumulate = false;

  void declare(Signature& s) const {
    const TensorType dy = s.input("dy", {.columns = forward.heads.query_columns()});
    s.input("y", like(dy));
    s.input("log-sum-exp", {.elements = dy.rows * forward.heads.query, .type = DType::f32});
    const int64_t sinks = s.input("sinks", {.columns = 1, .type = dy.type}).rows;
    s.output("dsinks", {.rows = sinks, .columns = 1, .type = DType::f32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const SinkGradient&) const = default;
};

// The output and the log-sum-exp already allow for sinks, so the other gradients need nothing more.
inline void Attention::backward(BackwardContext& pass) const {
  std::vector inputs = {pass.gradient(), pass.input(0), pass.output(0), pass.output(1)};
  if (masks_documents) inputs.push_back(pass.input(has_sinks ? 2 : 1));
  AttentionBackward gradient{.forward = *this};
  gradient.forward.has_sinks = false;
  pass.emit(gradient, inputs, {0});
  if (!has_sinks) return;
  pass.emit(SinkGradient{.forward = *this},
            {pass.gradient(), pass.output(0), pass.output(1), pass.input(1)}, {1});
}

}  // namespace grappe::ops
