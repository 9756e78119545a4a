// What the CPU's attention and its gradient share: tiles of queries and of keys, and the mask.
// Highway includes this file once for each instruction set.
#if defined(GRAPPE_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPPE_ATTENTION_INL_H_
#undef GRAPPE_ATTENTION_INL_H_
#else
#define GRAPPE_ATTENTION_INL_H_
#endif

#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "backend/cpu/attention_tiles.h"
#include "backend/cpu/tile_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {

// Scores are stored transposed, as [keys, queries]. Each SIMD lane then holds one query, so the
// softmax needs no reduction across lanes, and keys and values need no transposing.

constexpr int64_t kQueries = AttentionTiles::kQueries;
// The keys in a tile. AMX is fast enough to need the scores in the L1 cache.
template <class Words>
constexpr int64_t kKeys = Words::kUsesAmx ? 64 : AttentionTiles::kMaxKeys;
constexpr float kLog2E = std::numbers::log2e_v<float>;

template <class Body>
HWY_INLINE void for_panel(const Body& body) {
#pragma GCC unroll 4
  for (int i = 0; i < kPanelVectors; ++i) body(i);
}

// Hands out consecutive parts of a thread's scratch memory.
class Scratch {
 public:
  explicit Scratch(float* begin) : next_(begin) {}
  Tile take(int64_t rows, int64_t columns) {
    return {std::exchange(next_, next_ + rows * columns), columns};
  }

 private:
  float* next_;
};

// Up to kQueries queries of one group. Lanes past the last query repeat its position.
class QueryTile {
 public:
  QueryTile() = default;
  QueryTile(const AttentionTiles& tiles, int64_t group, Range queries, Scratch& scratch)
      : queries_(queries),
        keys_(tiles.keys_of(group, queries)),
        unmasked_keys_{tiles.first_key(group, tiles.position(queries.end - 1)),
                       tiles.position(queries.begin) + 1},
        size_(tiles.size),
        key_bounds_(scratch.take(2, kQueries)) {
    const int64_t first_token = tiles.token(group, 0);
    const int64_t first_head = tiles.head(group, 0);
    int64_t position = tiles.position(queries.begin);
    int64_t head = queries.begin % tiles.group_heads;
    for (int64_t lane = 0; lane < kQueries; ++lane) {
      tokens_[lane] = first_token + position;
      columns_[lane] = (first_head + head) * tiles.size;
      statistics_[lane] = (group * tiles.group_heads + head) * tiles.length + position;
      // Counted from the last key, so that floats hold them exactly.
      key_bounds_.row(0)[lane] = static_cast<float>(tiles.first_key(group, position) - keys_.end);
      key_bounds_.row(1)[lane] = static_cast<float>(position - keys_.end);
      if (lane + 1 >= count() || ++head < tiles.group_heads) continue;
      head = 0;
      ++position;
    }
  }

  int64_t count() const { return queries_.size(); }
  int64_t log_sum_exp_index(int64_t lane) const { return statistics_[lane]; }

  // The keys of that tile which it attends to, counted from the tile's first, padded as a sum is.
  template <class Words>
  Range keys_in(Range key_tile) const {
    const Range keys = keys_.intersect(key_tile).shifted(-key_tile.begin);
    if (keys.empty()) return {};
    constexpr int64_t kUnit = Words::kTermUnit;
    return {keys.begin / kUnit * kUnit, round_up(keys.end, kUnit)};
  }

  // Each query's head in qkv, y or their gradients. Null past the last query.
  template <class T>
  std::array<T*, kQueries> rows_in(const Operand& matrix) const {
    std::array<T*, kQueries> rows{};
    for (int64_t lane = 0; lane < count(); ++lane)
      rows[lane] = matrix.as<T>() + tokens_[lane] * matrix.columns + columns_[lane];
    return rows;
  }

  // to is [words of a head, kQueries].
  template <class Words, class T>
  void pack_columns(const std::array<const T*, kQueries>& rows, Tile to) const {
    for (int64_t lane = 0; lane < kQueries; lane += kLanes)
      pack_transposed<Words>(&rows[lane], size_, to.from(0, lane));
  }

  // Writes the columns of sums [padded size, kQueries], each times its factor, to `matrix`.
  template <class T, class Factors>
  void unpack_columns(Tile sums, const Factors& factors_at, const Operand& matrix) const {
    const std::array<T*, kQueries> rows = rows_in<T>(matrix);
    for (int64_t lane = 0; lane < kQueries; lane += kLanes) {
      const Floats factors = factors_at(lane);
      for_lanes(0, size_, [&](int64_t first, auto n) HWY_ATTR {
        transpose_square([&](int i) HWY_ATTR { return load(sums.row(first + i) + lane) * factors; },
                         [&](int i, Floats row) HWY_ATTR {
                           if (rows[lane + i] != nullptr) store(row, rows[lane + i] + first, n);
                         });
      });
    }
  }

  // Applies the causal mask and the document mask. The rows of `scores` are `keys`.
  void mask(Tile scores, Range keys) const {
    const Range unmasked = unmasked_keys_.intersect(keys);
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      if (key == unmasked.begin && !unmasked.empty()) key = unmasked.end;
      if (key == keys.end) return;
      const Floats at = splat(static_cast<float>(key - keys_.end));
      float* row = scores.row(key - keys.begin);
      for (int64_t lane = 0; lane < kQueries; lane += kLanes) {
        const Floats first = load(key_bounds_.row(0) + lane);
        const Floats last = load(key_bounds_.row(1) + lane);
        const auto is_hidden = hn::Or(first > at, at > last);
        store(hn::IfThenElse(is_hidden, splat(-INFINITY), load(row + lane)), row + lane);
      }
    }
  }

 private:
  Range queries_;
  Range keys_;
  Range unmasked_keys_;  // which all of its queries attend to
  int64_t size_ = 0;
  Tile key_bounds_{};  // each lane's first key, and its last
  std::array<int64_t, kQueries> tokens_{};
  std::array<int64_t, kQueries> columns_{};
  std::array<int64_t, kQueries> statistics_{};
};

// Keys or values as the left operand [keys, words of a head]. `room` is [kKeys, padded size].
template <class T, class Words>
Strided pack_by_key(const Block& keys, Tile room) {
  for (int64_t key = 0; key < keys.rows; ++key)
    pack_along<Words>(keys.row<const T>(key), keys.columns, room.row(key));
  std::fill(room.row(keys.rows), room.row(round_up(keys.rows, Words::kTermUnit)), 0.0F);
  return Strided::of(room);
}

// The same as the left operand [head size, words of keys].
template <class T, class Words>
Strided pack_by_dimension(const Block& keys, Tile room) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (Words::kUsesAmx) {
    constexpr int64_t kSquare = AmxWords::kTermUnit;
    const Tile by_dimension{room.data, kKeys<Words> / Words::kTerms};
    for (int64_t key = 0; key < keys.rows; key += kSquare) {
      std::array<const Bf16*, kSquare> rows{};
      for (int64_t i = 0; i < std::min(kSquare, keys.rows - key); ++i)
        rows[i] = keys.row<const Bf16>(key + i);
      for (int64_t column = 0; column < keys.columns; column += kSquare) {
        pack_down_transposed(rows.data(), {column, keys.columns},
                             by_dimension.from(column, key / Words::kTerms));
      }
    }
    return Strided::of(by_dimension);
  }
#endif
  for (int64_t key = 0; key < keys.rows; key += Words::kTerms) {
    pack_down<Words>(keys.row<const T>(key),
                     key + 1 < keys.rows ? keys.row<const T>(key + 1) : nullptr, keys.columns,
                     room.row(key / Words::kTerms));
  }
  return Strided::of(room).transposed();
}

// scores [rows, kQueries] = those rows of `by_key`, times columns [words of a head, kQueries].
template <class Words>
void multiply_over_head(Strided by_key, Range rows, int64_t size, Tile columns, Tile scores,
                        Lookahead& lookahead) {
  multiply_tiles<Words>({.a = by_key.from(rows.begin, 0),
                         .b = columns,
                         .c = scores,
                         .rows = rows.size(),
                         .columns = kQueries,
                         .words = words_for<Words>(size)},
                        lookahead);
}

// sums [size, kQueries] += those keys of `by_dimension`, times weights [words of keys, kQueries].
template <class Words>
void add_over_keys(Strided by_dimension, Range rows, int64_t size, Tile weights, Tile sums,
                   Lookahead& lookahead) {
  multiply_tiles<Words>({.a = by_dimension.from(0, rows.begin / Words::kTerms),
                         .b = weights,
                         .c = sums,
                         .rows = size,
                         .columns = kQueries,
                         .words = rows.size() / Words::kTerms,
                         .accumulate = true},
                        lookahead);
}

// The tile that begins at `first`. It is empty past the last key.
template <class Words>
HWY_INLINE Range key_tile_from(int64_t first, Range keys) {
  return {std::min(first, keys.end), std::min(first + kKeys<Words>, keys.end)};
}

}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
