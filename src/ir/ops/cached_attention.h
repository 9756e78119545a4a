// Attention for decoding: it appends the new keys and values to the KV cache, and attends over
// that.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

// The scalars give the position of the first row. A row of the cache holds a position's key heads,
// then its value heads. With a window the cache is a ring, which needs room only for the window and
// the new rows.
struct CachedAttention {
  static constexpr std::string_view kName = "cached_attention";
  static constexpr OpRole kRole = OpRole::inference;

  Heads heads{};
  int64_t cache_positions = 0;
  float softmax_scale = 0;
  int32_t window = 0;  // as in Attention

  constexpr int64_t row_of(int64_t position) const { return position % cache_positions; }
  void declare(Signature& s) const {
    const TensorType qkv = s.input("qkv", {.columns = heads.qkv_columns()});
    s.scalars_input();
    if (s.has_more_inputs()) s.input("sinks", {.elements = heads.query, .type = qkv.type});
    s.output("y", {.rows = qkv.rows, .columns = heads.query_columns(), .type = qkv.type});
    s.output("cache",
             {.rows = cache_positions, .columns = 2 * heads.key_columns(), .type = qkv.type});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& context) {
    heads = context.local_heads(heads);
    return {.inputs = Placement::columns, .outputs = Placement::columns};
  }
  auto operator<=>(const CachedAttention&) const = default;
};

}  // namespace grappe::ops
