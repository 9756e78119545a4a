// Splits CPU attention into tiles, and lays out the packed fp32 operands in its workspace.
#pragma once

#include <algorithm>
#include <cmath>

#include "backend/device.h"
#include "base/range.h"

namespace grappe::cpu {

// A "head" index here runs over the heads of all sequences.
class AttentionTiles {
 public:
  static constexpr int64_t kQueries = 64;  // a multiple of every instruction set's panel
  static constexpr int64_t kKeys = 96;

  explicit AttentionTiles(const Launch& launch)
      : heads(launch.op.forward<ops::Attention>().heads),
        length(launch.op.forward<ops::Attention>().seq_len),
        size(heads.size),
        padded_size(round_up(size, kQueries)),
        query_heads(launch.inputs[0].rows / length * heads.query),
        group(heads.query / heads.key_value),
        query_tiles(ceil_div(length, kQueries)),
        key_tiles(ceil_div(length, kKeys)),
        parts(launch.op.is<ops::Attention>()
                  ? 0
                  : std::min({ceil_div(16, query_heads), int64_t{4}, query_tiles})),
        scale(launch.op.forward<ops::Attention>().softmax_scale),
        positions_(launch.positions()),
        base_(reinterpret_cast<float*>(launch.workspace)) {}

  Heads heads;
  int64_t length;
  int64_t size;
  int64_t padded_size;
  int64_t query_heads;
  int64_t group;  // query heads for each key head
  int64_t query_tiles;
  int64_t key_tiles;
  int64_t parts;  // backward: work items for each head, which take its query tiles in turn
  float scale;

  // Offsets of a head's first token: in qkv, and in y.
  int64_t query_at(int64_t head) const {
    return head / heads.query * length * heads.qkv_columns() + head % heads.query * size;
  }
  int64_t key_at(int64_t key_head) const {
    return key_head / heads.key_value * length * heads.qkv_columns() + heads.query_columns() +
           key_head % heads.key_value * size;
  }
  int64_t output_at(int64_t head) const {
    return head / heads.query * length * heads.query_columns() + head % heads.query * size;
  }

  // The first key that a query attends to. It never decreases from one query to the next.
  int64_t first_key(int64_t head, int64_t query) const {
    return positions_ == nullptr ? 0 : query - positions_[head / heads.query * length + query];
  }

  // Three matrices of kKeys * size floats.
  float* key_tile(int64_t key_head, int64_t tile) const {
    return base_ + (key_head * key_tiles + tile) * 3 * kKeys * size;
  }
  // One backward item's sums: [length, padded_size] for the keys, and the same for the values.
  float* key_gradients(int64_t item) const { return base_ + keys_floats() + item * item_floats(); }
  float* scratch(int thread) const {
    return key_gradients(query_heads * parts) + thread * scratch_floats();
  }

  int64_t workspace_bytes(int threads) const {
    return (keys_floats() + query_heads * parts * item_floats() + threads * scratch_floats()) *
           size_of(DType::f32);
  }

 private:
  int64_t keys_floats() const { return query_heads / group * key_tiles * 3 * kKeys * size; }
  int64_t item_floats() const { return 2 * length * padded_size; }
  int64_t scratch_floats() const { return kQueries * (5 * padded_size + 2 * kKeys + 2); }

  const int32_t* positions_;
  float* base_;
};

}  // namespace grappe::cpu
