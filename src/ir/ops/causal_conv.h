// A short causal convolution over the tokens, for each channel on its own, followed by SiLU. A row
// of the weight is a channel, and its last column multiplies the token itself.
#pragma once

#include "ir/op_definition.h"
#include "ir/ops/cached_attention.h"

namespace grappe::ops {

constexpr int kMaxConvTaps = 4;

struct CausalConvBackward;

struct CausalConv {
  static constexpr std::string_view kName = "causal_conv";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr bool kIsCheap = true;
  using Backward = CausalConvBackward;

  int32_t seq_len = 0;
  bool masks_documents = false;  // as in Attention

  static TensorType declare_weight(Signature& s, const TensorType& x) {
    const TensorType weight = s.input("weight", {.rows = x.columns, .type = x.type});
    s.require(weight.columns <= kMaxConvTaps, "the weight has too many columns");
    return weight;
  }
  void declare(Signature& s) const {
    const TensorType x = s.input("x");
    declare_weight(s, x);
    if (masks_documents) s.token_input("positions", x.rows);
    s.output("y", like(x));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = Placement::columns, .outputs = Placement::columns};
  }
  void backward(BackwardContext& pass) const;

  auto operator<=>(const CausalConv&) const = default;
};

struct CausalConvBackward {
  static constexpr std::string_view kName = "causal_conv_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  CausalConv forward{};
  bool accumulate = false;

  void declare(Signature& s) const {
    const TensorType x = s.input("x");
    const TensorType weight = CausalConv::declare_weight(s, x);
    s.input("dy", like(x));
    if (forward.masks_documents) s.token_input("positions", x.rows);
    s.output("dx", like(x));
    s.output("dweight", {.rows = weight.rows, .columns = weight.columns, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const { return streaming_cost(operands, accumulate); }

  auto operator<=>(const CausalConvBackward&) const = default;
};

inline void CausalConv::backward(BackwardContext& pass) const {
  std::vector inputs = {pass.input(0), pass.input(1), pass.gradient()};
  if (masks_documents) inputs.push_back(pass.input(2));
  pass.emit(CausalConvBackward{.forward = *this}, inputs, {0, 1});
}

// For decoding. The cache has kMaxConvTaps rows for each slot: the inputs of its last tokens, each
// in the row of its position modulo that number.
struct CachedConv {
  static constexpr std::string_view kName = "cached_conv";
  static constexpr OpRole kRole = OpRole::inference;

  int64_t slots = 1;

  void declare(Signature& s) const {
    const TensorType x = s.input("x");
    CausalConv::declare_weight(s, x);
    declare_positions_and_slots(s, x.rows);
    s.output("y", like(x));
    s.output("cache", {.rows = slots * kMaxConvTaps, .columns = x.columns, .type = x.type});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& context) { return CausalConv::shard(context); }

  auto operator<=>(const CachedConv&) const = default;
};

}  // namespace grappe::ops
