// The gradient of attention on the CPU. It computes the scores again, tile by tile. The items of a
// group add to the gradients of each key in a fixed order, so each waits for the one before it.
#include <memory>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention_backward.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

template <class T, class Words>
class BackwardItem {
 public:
  BackwardItem(const Launch& launch, const AttentionTiles& tiles, int64_t number,
               const ThreadTeam& team, int thread)
      : dy_(launch.inputs[0]),
        qkv_(launch.inputs[1]),
        y_(launch.inputs[2]),
        log_sum_exps_(launch.inputs[3].as<const float>()),
        dqkv_(launch.outputs[0]),
        tiles_(tiles),
        item_(tiles.item(number)),
        team_(team),
        thread_(thread),
        dkeys_{tiles.key_gradients(item_.group), tiles.padded_size},
        dvalues_(dkeys_.from(tiles.length, 0)),
        scratch_(tiles.scratch(thread)),
        scores_(scratch_.take(kKeys<Words>, kQueries)),
        dscores_(scratch_.take(kKeys<Words>, kQueries)),
        dscore_words_(Words::kTerms == 1 ? dscores_ : scratch_.take(kKeys<Words>, kQueries)),
        key_rooms_(scratch_.take(3 * kKeys<Words>, tiles.padded_size)) {}

  void run() {
    const Range keys = tiles_.keys_of(item_.group, item_.queries);
    std::atomic<int64_t>& keys_done = tiles_.progress(item_.group, item_.index)->keys_done;
    team_.publish(keys_done, keys.begin, thread_);

    std::array<Queries, AttentionTiles::kTilesPerItem> queries;
    const int64_t count = AttentionTiles::query_tiles(item_);
    for (int64_t first = keys.begin; first < keys.end; first += kKeys<Words>) {
      const PackedKeys packed = pack_keys(key_tile_from<Words>(first, keys));
      plan_prefetches(packed.range, keys);
      take_over(packed.range);
      for (int64_t i = 0; i < count; ++i) {
        if (first == keys.begin) start(queries[i], AttentionTiles::query_tile(item_, i));
        attend(queries[i], packed);
      }
      write_finished(packed.range.intersect(finished_keys()));
      team_.publish(keys_done, packed.range.end, thread_);
    }
    for (int64_t i = 0; i < count; ++i) {
      queries[i].tile.template unpack_columns<T>(
          queries[i].sums, [&](int64_t /*lane*/) HWY_ATTR { return splat(tiles_.scale); }, dqkv_);
    }
  }

 private:
  // In sums over queries, a word holds queries that are this far apart, which are in the same lane.
  static constexpr int64_t kQueryWords = kQueries / Words::kTerms;

  struct Queries {
    QueryTile tile;
    Tile q_columns{};                   // [words of a head, kQueries]
    Tile dy_columns{};                  // the same
    Tile q_rows{};                      // [kQueryWords, padded size]
    Tile dy_rows{};                     // the same
    Tile sums{};                        // [padded size, kQueries]: the gradients of the queries
    float* exponent_offsets = nullptr;  // the log-sum-exps, negated and to base 2
    float* means = nullptr;             // dy . y, which is the mean of the weights' gradients
  };

  struct WeightAndGradient {
    Floats weight;
    Floats gradient;
  };

  struct PackedKeys {
    Range range;
    Strided keys;
    Strided values;
    Strided keys_by_dimension;
  };

  PackedKeys pack_keys(Range range) const {
    const Block keys = tiles_.keys_in(qkv_, item_.group, range);
    const Strided by_key = pack_by_key<T, Words>(keys, key_rooms_);
    return {.range = range,
            .keys = by_key,
            .values = pack_by_key<T, Words>(tiles_.values_in(qkv_, item_.group, range),
                                            key_rooms_.from(kKeys<Words>, 0)),
            .keys_by_dimension =
                Words::kTerms == 1
                    ? by_key.transposed()
                    : pack_by_dimension<T, Words>(keys, key_rooms_.from(2 * kKeys<Words>, 0))};
  }

  void plan_prefetches(Range key_tile, Range keys) {
    const int64_t group = item_.group;
    const Range next = key_tile_from<Words>(key_tile.end, keys);
    lookahead_.clear();
    for (int64_t i = 1; key_tile.begin == keys.begin && i < AttentionTiles::query_tiles(item_);
         ++i) {
      for (const Operand* matrix : {&qkv_, &dy_, &y_})
        lookahead_.add(tiles_.queries_in(*matrix, group, AttentionTiles::query_tile(item_, i)));
    }
    lookahead_.add(tiles_.keys_in(qkv_, group, next));
    lookahead_.add(tiles_.values_in(qkv_, group, next));
    if (next.end < keys.end) return;
    lookahead_.add(tiles_.keys_in(dqkv_, group, finished_keys()));
    lookahead_.add(tiles_.values_in(dqkv_, group, finished_keys()));
    lookahead_.add(tiles_.queries_in(dqkv_, group, item_.queries));
  }

  void start(Queries& queries, Range range) {
    const int64_t padded_size = tiles_.padded_size;
    queries.tile = QueryTile(tiles_, item_.group, range, scratch_);
    const QueryTile& tile = queries.tile;
    const auto pack = [&](const Operand& matrix, Tile& columns, Tile& rows) HWY_ATTR {
      const std::array from = tile.rows_in<const T>(matrix);
      columns = scratch_.take(padded_size, kQueries);
      rows = scratch_.take(kQueries, padded_size);
      for (int64_t word = 0; word < kQueryWords; ++word)
        pack_down<Words>(from[word], from[word + kQueries - kQueryWords], tiles_.size,
                         rows.row(word));
      tile.pack_columns<Words>(from, columns);
    };
    pack(qkv_, queries.q_columns, queries.q_rows);
    pack(dy_, queries.dy_columns, queries.dy_rows);
    queries.sums = scratch_.take(padded_size, kQueries);
    std::fill_n(queries.sums.data, padded_size * kQueries, 0.0F);

    queries.exponent_offsets = scratch_.take(1, kQueries).data;
    queries.means = scratch_.take(1, kQueries).data;
    std::fill_n(queries.exponent_offsets, 2 * kQueries, 0.0F);
    const std::array dy = tile.rows_in<const T>(dy_);
    const std::array y = tile.rows_in<const T>(y_);
    for (int64_t lane = 0; lane < tile.count(); ++lane) {
      Floats dot = splat(0);
      for_lanes(0, tiles_.size, [&](int64_t i, auto n) HWY_ATTR {
        dot = hn::MulAdd(load(dy[lane] + i, n), load(y[lane] + i, n), dot);
      });
      queries.means[lane] = sum_of(dot);
      queries.exponent_offsets[lane] = -kLog2E * log_sum_exps_[tile.log_sum_exp_index(lane)];
    }
  }

  // Waits until the earlier items are done with these keys, and clears the sums that none of them
  // has begun.
  void take_over(Range keys) const {
    if (item_.index > 0) {
      const AttentionTiles::Item before = tiles_.item(item_.group, item_.index - 1);
      team_.await(tiles_.progress(item_.group, before.index)->keys_done, keys.end, thread_);
      keys = keys.intersect({0, tiles_.keys_of(item_.group, before.queries).begin});
    }
    std::fill(dkeys_.row(keys.begin), dkeys_.row(keys.end), 0.0F);
    std::fill(dvalues_.row(keys.begin), dvalues_.row(keys.end), 0.0F);
  }

  void attend(const Queries& queries, const PackedKeys& keys) {
    const QueryTile& tile = queries.tile;
    const Range rows = tile.keys_in<Words>(keys.range);
    if (rows.empty()) return;
    multiply_over_head<Words>(keys.keys, rows, tiles_.size, queries.q_columns, scores_, lookahead_);
    tile.mask(scores_, rows.shifted(keys.range.begin));
    multiply_over_head<Words>(keys.values, rows, tiles_.size, queries.dy_columns, dscores_,
                              lookahead_);
    softmax_backward(queries, rows.size());

    const Range positions = rows.shifted(keys.range.begin).intersect(keys.range);
    const auto add_to_keys = [&](Tile a, Tile b, Tile sums) HWY_ATTR {
      multiply_tiles<Words>(
          {.a = Strided::of(a),
           .b = b,
           .c = sums.from(positions.begin, 0),
           .rows = positions.size(),
           .columns = tiles_.size,
           .words = Words::kUsesAmx ? kQueryWords : std::min(tile.count(), kQueryWords),
           .accumulate = true},
          lookahead_);
    };
    add_to_keys(scores_, queries.dy_rows, dvalues_);
    add_to_keys(dscores_, queries.q_rows, dkeys_);
    add_over_keys<Words>(keys.keys_by_dimension, rows, tiles_.size, dscore_words_, queries.sums,
                         lookahead_);
  }

  // Turns scores into weights p, and their gradients dp into p (dp - dy . y). Both are left as
  // words of queries, and the second also as words of keys.
  void softmax_backward(const Queries& queries, int64_t keys) const {
    float* const scores = scores_.data;
    float* const dscores = dscores_.data;
    const Floats factor = splat(tiles_.scale * kLog2E);
    const float* const offsets = queries.exponent_offsets;
    const float* const means = queries.means;
    const auto at = [=](int64_t key, int64_t lane) HWY_ATTR __attribute__((always_inline)) {
      const int64_t index = key * kQueries + lane;
      const Floats weight =
          power_of_two(hn::MulAdd(load(scores + index), factor, load(offsets + lane)));
      return WeightAndGradient{weight, weight * (load(dscores + index) - load(means + lane))};
    };
    float* const dscore_words = dscore_words_.data;
    for (int64_t key = 0; key < keys; key += Words::kTerms) {
#pragma GCC unroll 4
      for (int64_t lane = 0; lane < kQueryWords; lane += kLanes) {
        const int64_t index = key * kQueries + lane;
        const WeightAndGradient first = at(key, lane);
        if constexpr (Words::kTerms == 1) {
          store(first.weight, scores + index);
          store(first.gradient, dscores + index);
        } else {
          const WeightAndGradient right = at(key, lane + kQueryWords);
          const WeightAndGradient below = at(key + 1, lane);
          const WeightAndGradient last = at(key + 1, lane + kQueryWords);
          store(Words::join(first.weight, right.weight), scores + index);
          store(Words::join(below.weight, last.weight), scores + index + kQueries);
          store(Words::join(first.gradient, right.gradient), dscores + index);
          store(Words::join(below.gradient, last.gradient), dscores + index + kQueries);
          float* const of_keys = dscore_words + key / 2 * kQueries + lane;
          store(Words::join(first.gradient, below.gradient), of_keys);
          store(Words::join(right.gradient, last.gradient), of_keys + kQueryWords);
        }
      }
    }
  }

  // The keys that no later item reaches.
  Range finished_keys() const {
    const Range queries = item_.queries;
    return {queries.begin == tiles_.own_queries.begin ? 0 : tiles_.position(queries.begin - 1) + 1,
            tiles_.position(queries.end - 1) + 1};
  }

  void write_finished(Range keys) const {
    const Block dkeys = tiles_.keys_in(dqkv_, item_.group, keys);
    const Block dvalues = tiles_.values_in(dqkv_, item_.group, keys);
    const Floats scale = splat(tiles_.scale);
    for (int64_t row = 0; row < keys.size(); ++row) {
      for_lanes(0, tiles_.size, [&](int64_t i, auto n) HWY_ATTR {
        store(load(dkeys_.row(keys.begin + row) + i) * scale, dkeys.row<T>(row) + i, n);
        store(load(dvalues_.row(keys.begin + row) + i), dvalues.row<T>(row) + i, n);
      });
    }
  }

  const Operand& dy_;
  const Operand& qkv_;
  const Operand& y_;
  const float* log_sum_exps_;
  const Operand& dqkv_;
  const AttentionTiles& tiles_;
  AttentionTiles::Item item_;
  const ThreadTeam& team_;
  int thread_;
  Tile dkeys_;  // the group's sums
  Tile dvalues_;
  Scratch scratch_;
  Tile scores_;
  Tile dscores_;
  Tile dscore_words_;
  Tile key_rooms_;
  Lookahead lookahead_;
  Words::Registers registers_;
};

template <class T, class Words = Fp32Words>
void attention_backward(const Launch& launch, const ThreadTeam& team) {
  const AttentionTiles tiles(launch);
  if (tiles.skips_queries()) zero(launch, team);
  std::uninitialized_value_construct_n(tiles.progress(0, 0), tiles.items());
  team.for_each(tiles.items(), [&](int64_t item, int thread) HWY_ATTR {
    BackwardItem<T, Words>(launch, tiles, item, team, thread).run();
  });
}

GRAPPE_TYPED_KERNEL(attention_backward, inputs[0])
GRAPPE_BF16_PAIRS_KERNEL(attention_backward)
GRAPPE_AMX_KERNEL(attention_backward)

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(attention_backward)
GRAPPE_EXPORT_KERNEL(attention_backward_in_pairs)
GRAPPE_EXPORT_KERNEL(attention_backward_on_amx)

}  // namespace grappe::cpu
#endif
