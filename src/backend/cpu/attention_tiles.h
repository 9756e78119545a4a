// Splits CPU attention into work items, and lays out its workspace.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "backend/cpu/block.h"
#include "backend/device.h"
#include "base/range.h"

namespace grappe::cpu {

// A group is one key head of one sequence, with the query heads that share it. Its queries are
// numbered by position first and by head second, so a tile of them spans few positions, and wastes
// little work at the edges of the mask. A work item is a few tiles of one group.
class AttentionTiles {
 public:
  static constexpr int64_t kQueries = 64;  // a multiple of every instruction set's panel
  static constexpr int64_t kMaxKeys = 144;
  static constexpr int64_t kTilesPerItem = 4;  // which read each tile of keys while it is cached

  struct Item {
    int64_t group;
    int64_t index;  // in its group
    Range queries;
  };

  // Backward: all items before this one in its group are done with the keys below this position.
  struct alignas(64) Progress {
    std::atomic<int64_t> keys_done;
  };

  explicit AttentionTiles(const Launch& launch)
      : heads(launch.op.forward<ops::Attention>().heads),
        length(launch.op.forward<ops::Attention>().seq_len),
        size(heads.size),
        padded_size(round_up(size, 16)),
        group_heads(heads.query / heads.key_value),
        groups(launch.inputs[0].rows / length * heads.key_value),
        scale(launch.op.forward<ops::Attention>().softmax_scale),
        own_queries(launch.op.forward<ops::Attention>().queries().scaled(group_heads)),
        window_(launch.op.forward<ops::Attention>().window),
        is_backward_(launch.op.is<ops::AttentionBackward>()),
        items_per_group_(ceil_div(own_queries.size(), kItemQueries)),
        positions_(launch.positions()),
        base_(launch.workspace) {}

  Heads heads;
  int64_t length;
  int64_t size;
  int64_t padded_size;  // whole vectors
  int64_t group_heads;
  int64_t groups;
  float scale;
  Range own_queries;  // of each group

  // If so, the kernels write only part of their outputs.
  bool skips_queries() const { return own_queries.size() < length * group_heads; }

  int64_t items() const { return groups * items_per_group_; }
  // The last queries have the most keys. They go first, so that the threads finish together.
  Item item(int64_t number) const { return item(number % groups, number / groups); }
  Item item(int64_t group, int64_t index) const {
    return {group, index, nth_from_end(own_queries, kItemQueries, index)};
  }
  // Only a group's first tile may be partial, and it has the fewest keys.
  static int64_t query_tiles(const Item& item) { return ceil_div(item.queries.size(), kQueries); }
  static Range query_tile(const Item& item, int64_t index) {
    return nth_from_end(item.queries, kQueries, query_tiles(item) - 1 - index);
  }

  int64_t position(int64_t query) const { return query / group_heads; }
  // A row of qkv and of y.
  int64_t token(int64_t group, int64_t position) const {
    return group / heads.key_value * length + position;
  }
  int64_t head(int64_t group, int64_t query) const {
    return group % heads.key_value * group_heads + query % group_heads;
  }
  // What these queries take up in qkv, y or their gradients.
  Block queries_in(const Operand& matrix, int64_t group, Range queries) const {
    const Range positions{position(queries.begin), position(queries.end - 1) + 1};
    return {matrix, positions.shifted(token(group, 0)),
            Range{0, group_heads * size}.shifted(head(group, 0) * size)};
  }
  Block keys_in(const Operand& qkv, int64_t group, Range keys) const {
    return {qkv, keys.shifted(token(group, 0)),
            Range{0, size}.shifted(heads.query_columns() + group % heads.key_value * size)};
  }
  Block values_in(const Operand& qkv, int64_t group, Range keys) const {
    Block block = keys_in(qkv, group, keys);
    block.data += heads.key_columns() * size_of(block.type);
    return block;
  }

  // The first key that a position attends to. It never decreases from one position to the next.
  int64_t first_key(int64_t group, int64_t position) const {
    const int64_t earlier = positions_ == nullptr ? position : positions_[token(group, position)];
    return position - (window_ > 0 ? std::min(earlier, window_ - 1) : earlier);
  }
  // Those that any of these queries attends to.
  Range keys_of(int64_t group, Range queries) const {
    return {first_key(group, position(queries.begin)), position(queries.end - 1) + 1};
  }

  Progress* progress(int64_t group, int64_t index) const {
    return reinterpret_cast<Progress*>(base_) + group * items_per_group_ + index;
  }
  // Backward: [length, padded_size] for the keys, and then the same for the values.
  float* key_gradients(int64_t group) const {
    return reinterpret_cast<float*>(base_ + progress_bytes()) + group * group_floats();
  }
  float* scratch(int thread) const { return key_gradients(groups) + thread * scratch_floats(); }

  int64_t workspace_bytes(int threads) const {
    return progress_bytes() +
           (groups * group_floats() + threads * scratch_floats()) * size_of(DType::f32);
  }

 private:
  static constexpr int64_t kItemQueries = kTilesPerItem * kQueries;

  static Range nth_from_end(Range whole, int64_t size, int64_t index) {
    return whole.intersect(Range{-size, 0}.shifted(whole.end - index * size));
  }

  int64_t progress_bytes() const {
    return is_backward_ ? items() * static_cast<int64_t>(sizeof(Progress)) : 0;
  }
  int64_t group_floats() const { return is_backward_ ? 2 * length * padded_size : 0; }
  // Enough for the backward pass in either word format.
  int64_t scratch_floats() const {
    return kItemQueries * (5 * padded_size + 4) + kMaxKeys * (3 * padded_size + 3 * kQueries);
  }

  int64_t window_;
  bool is_backward_;
  int64_t items_per_group_;
  const int32_t* positions_;
  std::byte* base_;
};

}  // namespace grappe::cpu
