// Causal attention and its gradient on the CPU, in tiles with an online softmax, as in
// FlashAttention.
#include <cfloat>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/attention_tiles.h"
#include "backend/cpu/tile_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

// Scores are stored transposed, as [keys, queries]. Each SIMD lane then holds one query, so the
// softmax needs no reduction across lanes, and a panel of queries can stop at its own last key.

constexpr int64_t kQueries = AttentionTiles::kQueries;
constexpr int64_t kKeys = AttentionTiles::kKeys;

struct KeyTile {
  KeyTile(const AttentionTiles& tiles, int64_t key_head, int64_t index)
      : first(index * kKeys),
        keys{tiles.key_tile(key_head, index), tiles.size},
        values{keys.row(kKeys), tiles.size},
        transposed{values.row(kKeys), kKeys} {}

  // How many of its keys lie before position `end`.
  int64_t count_before(int64_t end) const { return std::clamp<int64_t>(end - first, 0, kKeys); }

  int64_t first;
  Tile keys;        // [kKeys, size]
  Tile values;      // [kKeys, size]
  Tile transposed;  // [size, kKeys]: the values in the forward pass, the keys in the backward
};

// One thread's tiles. `queries` and `outputs` are [kQueries, size]; their transposes are stored as
// panels of kPanel queries.
struct Scratch {
  Scratch(const AttentionTiles& tiles, int thread)
      : size(tiles.size),
        queries{tiles.scratch(thread), tiles.padded_size},
        outputs{queries.row(kQueries), tiles.padded_size},
        query_panels(outputs.row(kQueries)),
        output_panels(outputs.row(2 * kQueries)),
        sum_panels(outputs.row(3 * kQueries)),
        scores{outputs.row(4 * kQueries), kQueries},
        dscores{scores.row(kKeys), kQueries},
        per_query{dscores.row(kKeys), kQueries} {}

  // [size, kPanel], for the queries from `first`.
  Tile panel(float* panels, int64_t first) const { return {panels + first * size, kPanel}; }

  template <class T>
  void pack(const T* from, int64_t stride, int64_t count, float scale, Tile rows,
            float* panels) const {
    if (count < kQueries || size < rows.stride)
      std::fill_n(rows.data, kQueries * rows.stride, 0.0F);
    copy_rows(from, stride, count, size, scale, rows.data, rows.stride);
    for (int64_t q = 0; q < count; q += kPanel)
      transpose(rows.from(q, 0), kPanel, size, panel(panels, q));
  }

  // Overwrites `outputs`.
  template <class T>
  void unpack_sums(int64_t count, float scale, T* to, int64_t stride) const {
    for (int64_t q = 0; q < count; q += kPanel)
      transpose(panel(sum_panels, q), size, kPanel, outputs.from(q, 0));
    copy_rows(outputs.data, outputs.stride, count, size, scale, to, stride);
  }

  int64_t size;
  Tile queries;
  Tile outputs;  // backward: their gradients
  float* query_panels;
  float* output_panels;
  float* sum_panels;  // forward: the outputs; backward: the queries' gradients
  Tile scores;
  Tile dscores;
  Tile per_query;  // two rows
};

template <class T>
void pack_keys(const AttentionTiles& tiles, const T* qkv, bool backward, const ThreadTeam& team) {
  const int64_t stride = tiles.heads.qkv_columns();
  team.for_each(tiles.query_heads / tiles.group * tiles.key_tiles,
                [&](int64_t item, int /*thread*/) HWY_ATTR {
                  const KeyTile tile(tiles, item / tiles.key_tiles, item % tiles.key_tiles);
                  const int64_t count = tile.count_before(tiles.length);
                  const T* keys = qkv + tiles.key_at(item / tiles.key_tiles) + tile.first * stride;
                  copy_rows(keys, stride, count, tiles.size, 1, tile.keys.data, tiles.size);
                  copy_rows(keys + tiles.heads.key_columns(), stride, count, tiles.size, 1,
                            tile.values.data, tiles.size);
                  transpose(backward ? tile.keys : tile.values, count, tiles.size, tile.transposed);
                });
}

// The causal mask. `lead` is the position of the panel's first query minus that of the first key.
HWY_INLINE void mask_later_keys(Tile scores, int64_t keys, int64_t lead) {
  for (int64_t key = std::max<int64_t>(0, lead + 1); key < keys; ++key) {
    std::fill_n(scores.row(key), std::min(kPanel, key - lead), -INFINITY);
  }
}

HWY_INLINE void mask_other_documents(const AttentionTiles& tiles, int64_t head, Range queries,
                                     Range keys, Tile scores) {
  for (int64_t query = queries.end - 1; query >= queries.begin; --query) {
    const int64_t masked = std::min(keys.end, tiles.first_key(head, query)) - keys.begin;
    if (masked <= 0) return;
    for (int64_t key = 0; key < masked; ++key) scores.row(key)[query - queries.begin] = -INFINITY;
  }
}

// One step of the online softmax: turns scores into weights, and rescales the sums so far.
HWY_INLINE void online_softmax_step(Tile scores, int64_t keys, Tile max_and_total, Tile sums,
                                    int64_t size) {
  for (int64_t lane = 0; lane < kPanel; lane += 2 * kLanes) {
    const int64_t other = lane + kLanes;
    const Floats old_left = load(max_and_total.row(0) + lane);
    const Floats old_right = load(max_and_total.row(0) + other);
    Floats left = old_left;
    Floats right = old_right;
    for (int64_t key = 0; key < keys; ++key) {
      left = hn::Max(left, load(scores.row(key) + lane));
      right = hn::Max(right, load(scores.row(key) + other));
    }
    const auto update_lanes = [&](int64_t at, Floats old_max, Floats max) HWY_ATTR {
      Floats total = splat(0);
#pragma GCC unroll 2
      for (int64_t key = 0; key < keys; ++key) {
        const Floats weight = exponential(load(scores.row(key) + at) - max);
        store(weight, scores.row(key) + at);
        total = total + weight;
      }
      const Floats rescale = exponential(old_max - max);
      store(max, max_and_total.row(0) + at);
      store(hn::MulAdd(load(max_and_total.row(1) + at), rescale, total), max_and_total.row(1) + at);
      for (int64_t i = 0; i < size; ++i) store(load(sums.row(i) + at) * rescale, sums.row(i) + at);
    };
    update_lanes(lane, old_left, left);
    update_lanes(other, old_right, right);
  }
}

// Leaves the outputs of `count` queries from `first` in the scratch's sums.
void attend(const AttentionTiles& tiles, const Scratch& s, int64_t head, int64_t first,
            int64_t count, float* log_sum_exps) {
  // The initial maximum is finite, since a query may have a whole tile masked.
  std::fill_n(s.per_query.row(0), kQueries, -FLT_MAX);
  std::fill_n(s.per_query.row(1), kQueries, 0.0F);
  std::fill_n(s.sum_panels, kQueries * s.size, 0.0F);
  const Tile scores{s.scores.data, kPanel};
  for (int64_t index = tiles.first_key(head, first) / kKeys; index * kKeys < first + count;
       ++index) {
    const KeyTile tile(tiles, head / tiles.group, index);
    for (int64_t q = 0; q < count; q += kPanel) {
      const Range queries{first + q, first + std::min(count, q + kPanel)};
      const int64_t keys = tile.count_before(queries.end);
      if (keys == 0) continue;
      const Tile sums = s.panel(s.sum_panels, q);
      multiply_panel(tile.keys, s.panel(s.query_panels, q), keys, s.size, false, scores);
      mask_later_keys(scores, keys, first + q - tile.first);
      mask_other_documents(tiles, head, queries, {tile.first, tile.first + keys}, scores);
      online_softmax_step(scores, keys, s.per_query.from(0, q), sums, s.size);
      multiply_panel(tile.transposed, scores, s.size, keys, true, sums);
    }
  }
  for (int64_t q = 0; q < count; q += kLanes) {
    const Floats inverse_total = splat(1) / load(s.per_query.row(1) + q);
    const Tile sums = s.panel(s.sum_panels, q / kPanel * kPanel).from(0, q % kPanel);
    for (int64_t i = 0; i < s.size; ++i) store(load(sums.row(i)) * inverse_total, sums.row(i));
  }
  for (int64_t q = 0; q < count; ++q)
    log_sum_exps[q] = s.per_query.row(0)[q] + std::log(s.per_query.row(1)[q]);
}

template <class T>
void attention(const Launch& launch, const ThreadTeam& team) {
  const AttentionTiles tiles(launch);
  const Operand& qkv = launch.inputs[0];
  const Operand& y = launch.outputs[0];
  pack_keys(tiles, qkv.as<const T>(), false, team);
  team.for_each(tiles.query_heads * tiles.query_tiles, [&](int64_t item, int thread) HWY_ATTR {
    const Scratch s(tiles, thread);
    const int64_t head = item / tiles.query_tiles;
    // The last queries have the most keys. They go first, so that the threads finish together.
    const int64_t first = (tiles.query_tiles - 1 - item % tiles.query_tiles) * kQueries;
    const int64_t count = std::min(kQueries, tiles.length - first);
    s.pack(qkv.as<const T>() + tiles.query_at(head) + first * qkv.columns, qkv.columns, count,
           tiles.scale, s.queries, s.query_panels);
    attend(tiles, s, head, first, count,
           launch.outputs[1].as<float>() + head * tiles.length + first);
    s.unpack_sums(count, 1, y.as<T>() + tiles.output_at(head) + first * y.columns, y.columns);
  });
}

// Turns scores into weights p, and their gradients into p (dp - dy . y). per_query holds each
// query's log-sum-exp, then its dy . y.
HWY_INLINE void softmax_backward(Tile scores, Tile dscores, int64_t keys, Tile per_query) {
  for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
    const Floats log_sum_exp = load(per_query.row(0) + lane);
    const Floats mean = load(per_query.row(1) + lane);
#pragma GCC unroll 2
    for (int64_t key = 0; key < keys; ++key) {
      const Floats weight = exponential(load(scores.row(key) + lane) - log_sum_exp);
      store(weight, scores.row(key) + lane);
      store(weight * (load(dscores.row(key) + lane) - mean), dscores.row(key) + lane);
    }
  }
}

// One work item's gradient sums for the keys or the values. Queries come in order, so keys are
// first reached in order too. The first write to a key overwrites, which saves a pass to zero them.
class KeySums {
 public:
  explicit KeySums(Tile sums) : sums_(sums) {}

  // Adds weights [keys, queries] times factors [queries, size].
  void add(Range keys, Tile weights, int64_t queries, Tile factors, int64_t size) {
    clear_up_to(keys.begin);
    const int64_t old = std::min(written_, keys.end) - keys.begin;
    for (int64_t i = 0; i < size; i += kPanel) {
      const Tile sums = sums_.from(keys.begin, i);
      multiply_panel(weights, factors.from(0, i), old, queries, true, sums);
      multiply_panel(weights.from(old, 0), factors.from(0, i), keys.size() - old, queries, false,
                     sums.from(old, 0));
    }
    written_ = std::max(written_, keys.end);
  }

  void clear_up_to(int64_t end) {
    if (written_ < end) std::fill(sums_.row(std::exchange(written_, end)), sums_.row(end), 0.0F);
  }

 private:
  Tile sums_;
  int64_t written_ = 0;
};

// Leaves the queries' gradients in the scratch's sums, and adds to those of keys and values.
void attend_backward(const AttentionTiles& tiles, const Scratch& s, int64_t head, int64_t first,
                     int64_t count, KeySums& dkeys, KeySums& dvalues) {
  std::fill_n(s.sum_panels, kQueries * s.size, 0.0F);
  for (int64_t index = tiles.first_key(head, first) / kKeys; index * kKeys < first + count;
       ++index) {
    const KeyTile tile(tiles, head / tiles.group, index);
    const int64_t all_keys = tile.count_before(first + count);
    for (int64_t q = 0; q < count; q += kPanel) {
      const Range queries{first + q, first + std::min(count, q + kPanel)};
      const int64_t keys = tile.count_before(queries.end);
      const Tile scores = s.scores.from(0, q);
      const Tile dscores = s.dscores.from(0, q);
      multiply_panel(tile.keys, s.panel(s.query_panels, q), keys, s.size, false, scores);
      multiply_panel(tile.values, s.panel(s.output_panels, q), keys, s.size, false, dscores);
      mask_later_keys(scores, keys, first + q - tile.first);
      mask_other_documents(tiles, head, queries, {tile.first, tile.first + keys}, scores);
      softmax_backward(scores, dscores, keys, s.per_query.from(0, q));
      multiply_panel(tile.transposed, dscores, s.size, keys, true, s.panel(s.sum_panels, q));
      for (int64_t key = keys; key < all_keys; ++key) {
        std::fill_n(scores.row(key), kPanel, 0.0F);
        std::fill_n(dscores.row(key), kPanel, 0.0F);
      }
    }
    const Range keys{tile.first, tile.first + all_keys};
    dvalues.add(keys, s.scores, count, s.outputs, s.size);
    dkeys.add(keys, s.dscores, count, s.queries, s.size);
  }
}

// Adds up, in a fixed order, the sums of all items that share a key head.
template <class T>
void collect_key_gradients(const AttentionTiles& tiles, T* dqkv, const ThreadTeam& team) {
  const int64_t items = tiles.group * tiles.parts;
  team.for_each(tiles.query_heads / tiles.group * tiles.key_tiles,
                [&](int64_t job, int /*thread*/) HWY_ATTR {
                  const int64_t key_head = job / tiles.key_tiles;
                  const int64_t first = job % tiles.key_tiles * kKeys;
                  for (int64_t values = 0; values < 2; ++values) {
                    for (int64_t key = first; key < std::min(tiles.length, first + kKeys); ++key) {
                      const int64_t at = (values * tiles.length + key) * tiles.padded_size;
                      T* out = dqkv + tiles.key_at(key_head) + key * tiles.heads.qkv_columns() +
                               values * tiles.heads.key_columns();
                      for_lanes(0, tiles.size, [&](int64_t i, auto n) HWY_ATTR {
                        Floats sum = splat(0);
                        for (int64_t item = 0; item < items; ++item) {
                          sum = sum + load(tiles.key_gradients(key_head * items + item) + at + i);
                        }
                        store(sum, out + i, n);
                      });
                    }
                  }
                });
}

template <class T>
void attention_backward(const Launch& launch, const ThreadTeam& team) {
  const AttentionTiles tiles(launch);
  const Operand& dy = launch.inputs[0];
  const Operand& qkv = launch.inputs[1];
  T* dqkv = launch.outputs[0].as<T>();
  pack_keys(tiles, qkv.as<const T>(), true, team);
  team.for_each(tiles.query_heads * tiles.parts, [&](int64_t item, int thread) HWY_ATTR {
    const Scratch s(tiles, thread);
    const int64_t head = item / tiles.parts;
    const Tile sums{tiles.key_gradients(item), tiles.padded_size};
    KeySums dkeys(sums);
    KeySums dvalues(sums.from(tiles.length, 0));
    for (int64_t first = item % tiles.parts * kQueries; first < tiles.length;
         first += tiles.parts * kQueries) {
      const int64_t count = std::min(kQueries, tiles.length - first);
      const int64_t query_at = tiles.query_at(head) + first * qkv.columns;
      const int64_t output_at = tiles.output_at(head) + first * dy.columns;
      s.pack(qkv.as<const T>() + query_at, qkv.columns, count, tiles.scale, s.queries,
             s.query_panels);
      s.pack(dy.as<const T>() + output_at, dy.columns, count, 1, s.outputs, s.output_panels);
      std::fill_n(s.per_query.data, 2 * kQueries, 0.0F);
      std::copy_n(launch.inputs[3].as<const float>() + head * tiles.length + first, count,
                  s.per_query.data);
      for (int64_t q = 0; q < count; ++q) {
        const T* y = launch.inputs[2].as<const T>() + output_at + q * dy.columns;
        Floats dot = splat(0);
        for_lanes(0, s.size, [&](int64_t i, auto n) HWY_ATTR {
          dot = hn::MulAdd(load(s.outputs.row(q) + i), load(y + i, n), dot);
        });
        s.per_query.row(1)[q] = sum_of(dot);
      }
      attend_backward(tiles, s, head, first, count, dkeys, dvalues);
      s.unpack_sums(count, tiles.scale, dqkv + query_at, qkv.columns);
    }
    dkeys.clear_up_to(tiles.length);
    dvalues.clear_up_to(tiles.length);
  });
  collect_key_gradients(tiles, dqkv, team);
}

GRAPPE_TYPED_KERNEL(attention, inputs[0])
GRAPPE_TYPED_KERNEL(attention_backward, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(attention)
GRAPPE_EXPORT_KERNEL(attention_backward)

int64_t attention_workspace(const Launch& launch, int threads) {
  return AttentionTiles(launch).workspace_bytes(threads);
}

}  // namespace grappe::cpu
#endif
