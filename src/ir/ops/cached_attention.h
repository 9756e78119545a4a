// Attention for decoding: it adds the new keys and values to a paged KV cache, and attends over
// that.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

constexpr int64_t kPageTokens = 16;

// Each row of a decoding op has a position in its sequence, and that sequence's slot. A slot's rows
// are in order. Padding has the slot kNoSlot, and its results are zero.
inline void declare_positions_and_slots(Signature& s, int64_t rows) {
  s.token_input("positions", rows);
  s.token_input("slots", rows);
}

// A row of the page table lists one slot's pages. A row of the cache is one key-value head of one
// page: its keys as [size, kPageTokens], and then its values as [kPageTokens, size].
struct CachedAttention {
  static constexpr std::string_view kName = "cached_attention";
  static constexpr OpRole kRole = OpRole::inference;

  Heads heads{};
  int64_t pages = 0;
  float softmax_scale = 0;
  int32_t window = 0;  // as in Attention

  constexpr int64_t key_columns() const { return kPageTokens * heads.size; }
  // The index in the cache of that page's keys.
  constexpr int64_t keys_at(int64_t page, int64_t head) const {
    return (page * heads.key_value + head) * 2 * key_columns();
  }
  constexpr Range visible_from(int64_t position) const {
    return {window > 0 && position >= window ? position + 1 - window : 0, position + 1};
  }

  void declare(Signature& s) const {
    const TensorType qkv = s.input("qkv", {.columns = heads.qkv_columns()});
    declare_positions_and_slots(s, qkv.rows);
    s.input("page table", {.type = DType::i32});
    if (s.has_more_inputs()) s.input("sinks", {.elements = heads.query, .type = qkv.type});
    s.output("y", {.rows = qkv.rows, .columns = heads.query_columns(), .type = qkv.type});
    s.output("cache",
             {.rows = pages * heads.key_value, .columns = 2 * key_columns(), .type = qkv.type});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& context) {
    heads = context.local_heads(heads);
    return {.inputs = Placement::columns, .outputs = Placement::columns};
  }
  auto operator<=>(const CachedAttention&) const = default;
};

}  // namespace grappe::ops
