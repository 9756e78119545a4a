// Causal attention on the CPU, in tiles with an online softmax, as in FlashAttention.
#include <cfloat>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

template <class T, class Words>
class ForwardItem {
 public:
  ForwardItem(const Launch& launch, const AttentionTiles& tiles, int64_t number, int thread)
      : launch_(launch),
        tiles_(tiles),
        item_(tiles.item(number)),
        scratch_(tiles.scratch(thread)),
        scores_(scratch_.take(kKeys<Words>, kQueries)),
        key_room_(scratch_.take(kKeys<Words>, tiles.padded_size)),
        value_room_(scratch_.take(kKeys<Words>, tiles.padded_size)) {}

  void run() {
    const Operand& qkv = launch_.inputs[0];
    std::array<Queries, AttentionTiles::kTilesPerItem> queries;
    const int64_t count = AttentionTiles::query_tiles(item_);
    const Range keys = tiles_.keys_of(item_.group, item_.queries);
    for (int64_t first = keys.begin; first < keys.end; first += kKeys<Words>) {
      const Range range = key_tile_from<Words>(first, keys);
      plan_prefetches(range, keys);
      const Strided packed_keys =
          pack_by_key<T, Words>(tiles_.keys_in(qkv, item_.group, range), key_room_);
      const Strided packed_values =
          pack_by_dimension<T, Words>(tiles_.values_in(qkv, item_.group, range), value_room_);
      for (int64_t i = 0; i < count; ++i) {
        if (first == keys.begin) start(queries[i], AttentionTiles::query_tile(item_, i));
        attend(queries[i], range, packed_keys, packed_values);
      }
    }
    for (int64_t i = 0; i < count; ++i) finish(queries[i]);
  }

 private:
  struct Queries {
    QueryTile tile;
    Tile columns{};           // [words of a head, kQueries]
    Tile sums{};              // [padded size, kQueries]: the outputs, not yet divided by the totals
    float* shifts = nullptr;  // subtracted from the scores, so that no weight overflows
    float* totals = nullptr;
  };

  void plan_prefetches(Range key_tile, Range keys) {
    const Operand& qkv = launch_.inputs[0];
    const Range next = key_tile_from<Words>(key_tile.end, keys);
    lookahead_.clear();
    if (key_tile.begin == keys.begin)
      lookahead_.add(tiles_.queries_in(qkv, item_.group, item_.queries));
    lookahead_.add(tiles_.keys_in(qkv, item_.group, next));
    lookahead_.add(tiles_.values_in(qkv, item_.group, next));
    if (next.end == keys.end)
      lookahead_.add(tiles_.queries_in(launch_.outputs[0], item_.group, item_.queries));
  }

  void start(Queries& queries, Range range) {
    queries.tile = QueryTile(tiles_, item_.group, range, scratch_);
    queries.columns = scratch_.take(tiles_.padded_size, kQueries);
    queries.sums = scratch_.take(tiles_.padded_size, kQueries);
    queries.shifts = scratch_.take(1, kQueries).data;
    queries.totals = scratch_.take(1, kQueries).data;
    const QueryTile& tile = queries.tile;
    tile.pack_columns<Words>(tile.rows_in<const T>(launch_.inputs[0]), queries.columns);
    std::fill_n(queries.sums.data, tiles_.padded_size * kQueries, 0.0F);
    // The initial shift is finite, since a query may have a whole tile masked.
    std::fill_n(queries.shifts, kQueries, -FLT_MAX);
    std::fill_n(queries.totals, kQueries, 0.0F);
  }

  void attend(const Queries& queries, Range key_tile, Strided keys, Strided values) {
    const QueryTile& tile = queries.tile;
    const Range rows = tile.keys_in<Words>(key_tile);
    if (rows.empty()) return;
    multiply_over_head<Words>(keys, rows, tiles_.size, queries.columns, scores_, lookahead_);
    tile.mask(scores_, rows.shifted(key_tile.begin));
    for (int64_t lane = 0; lane < kQueries; lane += kPanel)
      softmax_step(queries, lane, rows.size());
    add_over_keys<Words>(values, rows, tiles_.size, scores_, queries.sums, lookahead_);
  }

  // Turns a panel's scores into words of weights, and adds them to its totals.
  void softmax_step(const Queries& queries, int64_t lane, int64_t keys) const {
    float* const scores = scores_.data + lane;
    const Floats factor = splat(tiles_.scale * kLog2E);
    // NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members lack this target's attributes
    Floats shifts[kPanelVectors];
    Floats totals[kPanelVectors];
    // NOLINTEND(modernize-avoid-c-arrays)
    for_panel([&](int i) HWY_ATTR { shifts[i] = splat(-INFINITY); });
    for (int64_t key = 0; key < keys; ++key) {
      for_panel([&](int i) HWY_ATTR {
        shifts[i] = hn::Max(shifts[i], load(scores + key * kQueries + i * kLanes));
      });
    }
    for_panel([&](int i) HWY_ATTR {
      shifts[i] = raise_shift(queries, lane + i * kLanes, shifts[i]);
      totals[i] = splat(0);
    });
    for (int64_t word = 0; word < keys / Words::kTerms; ++word) {
      for_panel([&](int i) HWY_ATTR {
        const float* from = scores + word * Words::kTerms * kQueries + i * kLanes;
        const Floats first = power_of_two((load(from) - shifts[i]) * factor);
        totals[i] = totals[i] + first;
        Floats second = first;
        if constexpr (Words::kTerms == 2) {
          second = power_of_two((load(from + kQueries) - shifts[i]) * factor);
          totals[i] = totals[i] + second;
        }
        store(Words::join(first, second), scores + word * kQueries + i * kLanes);
      });
    }
    for_panel([&](int i) HWY_ATTR {
      float* total = queries.totals + lane + i * kLanes;
      store(load(total) + totals[i], total);
    });
  }

  // Returns one vector's shifts for scores up to `max`. A shift follows the maximum only when a
  // weight would pass 2^8, because the sums so far must then be rescaled.
  Floats raise_shift(const Queries& queries, int64_t lane, Floats max) const {
    const Floats factor = splat(tiles_.scale * kLog2E);
    const Floats old_shift = load(queries.shifts + lane);
    const auto rises = (max - old_shift) * factor > splat(8);
    const Floats shift = hn::IfThenElse(rises, max, old_shift);
    store(shift, queries.shifts + lane);
    if (hn::AllFalse(kFloats, hn::And(rises, old_shift > splat(-FLT_MAX)))) return shift;
    const Floats rescale = power_of_two((old_shift - shift) * factor);
    store(load(queries.totals + lane) * rescale, queries.totals + lane);
    for (int64_t i = 0; i < tiles_.size; ++i)
      store(load(queries.sums.row(i) + lane) * rescale, queries.sums.row(i) + lane);
    return shift;
  }

  void finish(const Queries& queries) const {
    const QueryTile& tile = queries.tile;
    tile.unpack_columns<T>(
        queries.sums, [&](int64_t lane) HWY_ATTR { return splat(1) / load(queries.totals + lane); },
        launch_.outputs[0]);
    for (int64_t lane = 0; lane < tile.count(); ++lane) {
      launch_.outputs[1].as<float>()[tile.log_sum_exp_index(lane)] =
          std::fma(queries.shifts[lane], tiles_.scale, std::log(queries.totals[lane]));
    }
  }

  const Launch& launch_;
  const AttentionTiles& tiles_;
  AttentionTiles::Item item_;
  Scratch scratch_;
  Tile scores_;
  Tile key_room_;
  Tile value_room_;
  Lookahead lookahead_;
  Words::Registers registers_;
};

template <class T, class Words = Fp32Words>
void attention(const Launch& launch, const ThreadTeam& team) {
  const AttentionTiles tiles(launch);
  for (const Operand& output : launch.outputs) {
    if (tiles.skips_queries()) std::fill_n(output.data, output.bytes(), std::byte{0});
  }
  team.for_each(tiles.items(), [&](int64_t item, int thread) HWY_ATTR {
    ForwardItem<T, Words>(launch, tiles, item, thread).run();
  });
  if (launch.op.as<ops::Attention>().has_sinks) row_kernel(launch, team);
}

GRAPPE_TYPED_KERNEL(attention, inputs[0])
GRAPPE_BF16_PAIRS_KERNEL(attention)
GRAPPE_AMX_KERNEL(attention)

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(attention)
GRAPPE_EXPORT_KERNEL(attention_in_pairs)
GRAPPE_EXPORT_KERNEL(attention_on_amx)

int64_t attention_workspace(const Launch& launch, int threads) {
  return AttentionTiles(launch).workspace_bytes(threads);
}

}  // namespace grappe::cpu
#endif
