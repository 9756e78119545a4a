// Multi-head latent attention (MLA): lays out its queries, keys and values as ordinary heads of one
// size, so that RoPE and attention need no kernels of their own.
#pragma once

#include <algorithm>

#include "ir/op_definition.h"

namespace grappe::ops {

struct JoinLatentHeadsBackward;

// A head of q is [plain | rotary], and one of kv is [plain key | value]. All heads share the rotary
// key. In the result, queries and keys are [rotary | plain], and zeros pad each head.
struct JoinLatentHeads {
  static constexpr std::string_view kName = "join_latent_heads";
  static constexpr OpRole kRole = OpRole::layer;
  using Backward = JoinLatentHeadsBackward;

  int32_t plain = 0;  // these three count the dimensions of a head
  int32_t rotary = 0;
  int32_t value = 0;
  bool is_interleaved = false;  // the inputs have each rotary pair side by side

  constexpr int32_t head_size() const { return (std::max(plain + rotary, value) + 1) / 2 * 2; }
  // Where the inputs have rotary dimension i of the result.
  constexpr int64_t rotary_source(int64_t i) const {
    return is_interleaved ? i % (rotary / 2) * 2 + i / (rotary / 2) : i;
  }

  void declare(Signature& s) const {
    const TensorType q = s.input("q");
    const int64_t heads = q.columns / (plain + rotary);
    s.input("kv", {.rows = q.rows, .columns = heads * (plain + value), .type = q.type});
    s.input("rotary key", {.rows = q.rows, .columns = rotary, .type = q.type});
    s.output("qkv", {.rows = q.rows, .columns = 3 * heads * head_size(), .type = q.type});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = Placement::columns, .outputs = Placement::columns, .replicated_input = 2};
  }
  void backward(BackwardContext& pass) const;

  auto operator<=>(const JoinLatentHeads&) const = default;
};

struct JoinLatentHeadsBackward {
  static constexpr std::string_view kName = "join_latent_heads_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  JoinLatentHeads forward{};

  void declare(Signature& s) const {
    const TensorType dqkv = s.input("dqkv");
    const int64_t heads = dqkv.columns / 3 / forward.head_size();
    const auto of_width = [&](int64_t columns) {
      return OperandPattern{.rows = dqkv.rows, .columns = columns, .type = dqkv.type};
    };
    s.output("dq", of_width(heads * (forward.plain + forward.rotary)));
    s.output("dkv", of_width(heads * (forward.plain + forward.value)));
    s.output("drotary key", of_width(forward.rotary));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const JoinLatentHeadsBackward&) const = default;
};

inline void JoinLatentHeads::backward(BackwardContext& pass) const {
  pass.emit(JoinLatentHeadsBackward{.forward = *this}, {pass.gradient()}, {0, 1, 2});
}

}  // namespace grappe::ops
