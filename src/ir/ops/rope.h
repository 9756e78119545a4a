// Rotary position embeddings, on the query and key heads. Dimension i pairs with i + size / 2,
// where the size is the table's width. A head's dimensions beyond that stay as they are.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/op_definition.h"

namespace grappe::ops {

struct RopeBackward;

// A row of the table holds the cosines of one position, then its sines.
struct Rope {
  static constexpr std::string_view kName = "rope";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr int kOverwritableInput = 0;
  using Backward = RopeBackward;

  Heads heads{};
  int32_t seq_len = 0;
  bool masks_documents = false;  // each token's position in its document is then an input

  void declare(Signature& s) const {
    const TensorType qkv = s.input("qkv", {.columns = heads.qkv_columns()});
    const TensorType table = s.input("table", {.type = DType::f32});
    s.require(table.columns <= heads.size, "the table is wider than a head");
    s.require(table.rows >= seq_len, "the table is shorter than a sequence");
    if (masks_documents) s.token_input("positions", qkv.rows);
    s.output("rotated qkv", like(qkv));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& context) {
    heads = context.local_heads(heads);
    return {.inputs = Placement::columns, .outputs = Placement::columns};
  }
  void backward(BackwardContext& pass) const;
  auto operator<=>(const Rope&) const = default;
};

// The same rotation the other way.
struct RopeBackward {
  static constexpr std::string_view kName = "rope_backward";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr int kOverwritableInput = 0;

  Rope forward{};

  void declare(Signature& s) const { forward.declare(s); }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const RopeBackward&) const = default;
};

inline void Rope::backward(BackwardContext& pass) const {
  std::vector inputs = {pass.gradient(), pass.input(1)};
  if (masks_documents) inputs.push_back(pass.input(2));
  pass.emit(RopeBackward{.forward = *this}, inputs, {0});
}

}  // namespace grappe::ops
