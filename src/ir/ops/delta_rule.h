// Linear attention by the gated delta rule (Gated DeltaNet). Each value head has a state S of
// [key size, value size], which is 0 where a document begins. For each token in turn:
//   S = decay S;  S += k (beta (v - k S))^T;  y = q S
// The keys are scaled to the length 1 first, and the queries to 1 / sqrt(key size).
#pragma once

#include "ir/op_definition.h"
#include "ir/ops/cached_attention.h"

namespace grappe::ops {

// A row of `qkv` holds a token's query heads, as many key heads, and then its value heads.
// Neighbouring value heads share a query and a key.
struct DeltaHeads {
  static constexpr float kLengthEps = 1e-6F;  // is added to the squared length of a query or a key
  static constexpr int32_t kLargestTiled = 128;

  int32_t keys = 0;
  int32_t values = 0;
  int32_t key_size = 0;
  int32_t value_size = 0;

  constexpr int64_t key_columns() const { return int64_t{keys} * key_size; }
  constexpr int64_t value_columns() const { return int64_t{values} * value_size; }
  constexpr int64_t qkv_columns() const { return 2 * key_columns() + value_columns(); }
  constexpr int64_t state_rows() const { return int64_t{values} * key_size; }
  constexpr int32_t group() const { return values / keys; }
  // Whether a GPU can use its tensor cores, given bf16.
  constexpr bool fit_tiles() const {
    return key_size % 8 == 0 && value_size % 8 == 0 && key_size <= kLargestTiled &&
           value_size <= kLargestTiled;
  }

  TensorType declare_inputs(Signature& s) const {
    const TensorType qkv = s.input("qkv", {.columns = qkv_columns()});
    s.input("gates", {.rows = qkv.rows, .columns = int64_t{2} * values, .type = DType::f32});
    return qkv;
  }
  OperandPattern result_for(const TensorType& qkv) const {
    return {.rows = qkv.rows, .columns = value_columns(), .type = qkv.type};
  }
  ShardingRule shard(ShardingContext& context) {
    const Heads local = context.local_heads({.query = values, .key_value = keys});
    values = local.query;
    keys = local.key_value;
    return {.inputs = Placement::columns, .outputs = Placement::columns};
  }

  auto operator<=>(const DeltaHeads&) const = default;
};

struct DeltaRuleBackward;

// For training. Kernels take a chunk of tokens at a time, as matmuls, and keep the state with which
// each chunk begins for the backward pass.
struct DeltaRule {
  static constexpr std::string_view kName = "delta_rule";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr int32_t kChunk = 64;
  using Backward = DeltaRuleBackward;

  DeltaHeads heads{};
  int32_t seq_len = 0;
  bool masks_documents = false;  // as in Attention

  constexpr int64_t chunks() const { return ceil_div(seq_len, kChunk); }
  // [sequences, chunks, value heads, key size, value size]
  OperandPattern states_for(const TensorType& qkv) const {
    return {.rows = qkv.rows / seq_len * chunks() * heads.state_rows(),
            .columns = heads.value_size,
            .type = qkv.type};
  }
  void declare(Signature& s) const {
    const TensorType qkv = heads.declare_inputs(s);
    if (masks_documents) s.token_input("positions", qkv.rows);
    s.output("y", heads.result_for(qkv));
    s.output("states", states_for(qkv));
  }
  Cost cost(const OperandTypes& operands) const {
    // The recurrence reads the state twice and writes it once. The rest is the price of chunks.
    const auto tokens = static_cast<double>(operands.inputs[0].rows);
    const int64_t sides = heads.key_columns() + heads.value_columns();
    return {.flops = 6 * tokens * static_cast<double>(heads.state_rows() * heads.value_size),
            .repeated_flops = 4 * tokens * static_cast<double>(kChunk * sides),
            .bytes = operands.bytes(),
            .is_attention = true};
  }
  ShardingRule shard(ShardingContext& context) { return heads.shard(context); }
  void backward(BackwardContext& pass) const;

  auto operator<=>(const DeltaRule&) const = default;
};

struct DeltaRuleBackward {
  static constexpr std::string_view kName = "delta_rule_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  DeltaRule forward{};

  void declare(Signature& s) const {
    const TensorType qkv = forward.heads.declare_inputs(s);
    s.input("dy", forward.heads.result_for(qkv));
    s.input("states", forward.states_for(qkv));
    if (forward.masks_documents) s.token_input("positions", qkv.rows);
    s.output("dqkv", like(qkv));
    s.output("dgates",
             {.rows = qkv.rows, .columns = int64_t{2} * forward.heads.values, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const {
    Cost cost = forward.cost(operands);
    cost.repeated_flops = 3 * cost.repeated_flops + cost.flops / 3;
    cost.flops *= 2;
    return cost;
  }

  auto operator<=>(const DeltaRuleBackward&) const = default;
};

inline void DeltaRule::backward(BackwardContext& pass) const {
  std::vector inputs = {pass.input(0), pass.input(1), pass.gradient(), pass.output(1)};
  if (masks_documents) inputs.push_back(pass.input(2));
  pass.emit(DeltaRuleBackward{.forward = *this}, inputs, {0, 1});
}

// For decoding, token by token. Each slot has a state, which position 0 clears.
struct CachedDeltaRule {
  static constexpr std::string_view kName = "cached_delta_rule";
  static constexpr OpRole kRole = OpRole::inference;

  DeltaHeads heads{};
  int64_t slots = 1;

  void declare(Signature& s) const {
    const TensorType qkv = heads.declare_inputs(s);
    declare_positions_and_slots(s, qkv.rows);
    s.output("y", heads.result_for(qkv));
    s.output("state",
             {.rows = slots * heads.state_rows(), .columns = heads.value_size, .type = DType::f32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& context) { return heads.shard(context); }

  auto operator<=>(const CachedDeltaRule&) const = default;
};

}  // namespace grappe::ops
