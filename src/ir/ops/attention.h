// Causal grouped-query attention over whole sequences, as in training.
#pragma once

#include <compare>
#include <cstdint>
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

  void declare(Signature& s) const {
    s.require(softmax_scale > 0 && seq_len > 0, "the softmax scale or the length is not set");
    const TensorType qkv = s.input("qkv", {.columns = heads.qkv_columns()});
    if (masks_documents) s.token_input("positions", qkv.rows);
    s.output("y", {.rows = qkv.rows, .columns = heads.query_columns(), .type = qkv.type});
    s.output("log-sum-exp",
             {.rows = qkv.rows / seq_len * heads.query, .columns = seq_len, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const {
    // Two matmuls, each over the half of the scores that the causal mask leaves.
    const int64_t each_token = seq_len * heads.query_columns();
    return {
        .flops = 2 * static_cast<double>(operands.inputs[0].rows) * static_cast<double>(each_token),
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

inline void Attention::backward(BackwardContext& pass) const {
  std::vector inputs = {pass.gradient(), pass.input(0), pass.output(0), pass.output(1)};
  if (masks_documents) inputs.push_back(pass.input(1));
  pass.emit(AttentionBackward{.forward = *this}, inputs, {0});
}

}  // namespace grappe::ops
