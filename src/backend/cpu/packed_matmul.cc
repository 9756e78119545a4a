// Grappe's own CPU matmul. In each round of a tile, b is packed into panels that stay in the L2
// cache. Each strip of a is then multiplied with every panel, while the inner loop prefetches what
// will be read next.
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/packed_matmul.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/matmul_tiles.h"
#include "backend/cpu/needed_tokens.h"
#include "backend/cpu/tile_matmul-inl.h"
#include "ir/step_values.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStripRows = 48;
// As many blocks' rows as fit in a vector.
constexpr int64_t kGroupRows = std::max<int64_t>(1, kLanes / kBlockRows) * kBlockRows;

// Deep rounds read the result less often. Shallow ones make wider tiles, which pack a transposed a
// less often.
int64_t max_depth(const MatmulOperands& matmul) {
  constexpr int64_t kDeepestSingleRound = 640;
  if (matmul.a_transposed) return 256;
  return matmul.k <= kDeepestSingleRound ? kDeepestSingleRound : 384;
}

// The same for every instruction set.
MatmulTiles tiles_for(const Launch& launch, int threads, int64_t terms_per_word) {
  return {launch,
          threads,
          {.terms_per_word = terms_per_word,
           .term_unit = 16,
           .row_unit = kBlockRows,
           .column_unit = 64,
           .strip_rows = kStripRows,
           .max_depth = max_depth(MatmulOperands(launch))}};
}

// The first run of rows that need a result. It takes in gaps that are too short to be worth
// skipping.
Range first_needed_rows(const MatmulOperands& matmul, Range rows) {
  if (matmul.a_transposed || matmul.targets == nullptr) return rows;
  while (!rows.empty() && matmul.targets[rows.begin] == kNoTarget) ++rows.begin;
  int64_t end = rows.begin;
  for (int64_t row = end; row < std::min(rows.end, end + kBlockRows); ++row) {
    if (matmul.targets[row] != kNoTarget) end = row + 1;
  }
  return {rows.begin, end};
}

// One thread's work on a matmul.
template <class T, class Words>
class Multiplier {
 public:
  Multiplier(const MatmulOperands& matmul, const MatmulTiles& tiles, const NeededTokens& terms,
             int thread)
      : matmul_(matmul), tiles_(tiles), terms_(terms), thread_(thread) {}

  void begin(int64_t region) {
    region_ = region;
    packed_round_ = -1;
    next_ = {};
  }

  void do_piece(int64_t index) {
    const Piece piece = piece_at(region_, index);
    if (piece.has_work()) multiply_piece(piece, index);
  }

 private:
  using Piece = MatmulTiles::Piece;

  Piece piece_at(int64_t region, int64_t index) const {
    Piece piece = tiles_.piece(region, index);
    piece.terms = piece.terms.intersect(terms_.all());
    return piece;
  }
  Block a_of(const Piece& piece) const {
    return {matmul_.a, piece.rows, terms_.span(piece.terms), matmul_.a_transposed};
  }
  Block b_of(const Piece& piece) const {
    return {matmul_.b, terms_.span(piece.terms), piece.columns, matmul_.b_transposed};
  }
  static int64_t words_of(const Piece& piece) {
    return ceil_div(piece.terms.size(), Words::kTerms);
  }
  Tile panel(const Piece& piece, int64_t column) const {
    return {tiles_.panels(thread_) + column * words_of(piece), kPanel};
  }

  void multiply_piece(const Piece& piece, int64_t index) {
    if (matmul_.a_transposed) {
      if (next_.index != index) next_ = {index, piece};  // another thread took the expected piece
      pack_next_strip(piece.terms.size());
      buffer_ = 1 - buffer_;
    }
    next_ = {index + 1, piece_at(region_, index + 1)};
    if (piece.round != packed_round_) next_b_ = b_of(piece_at(region_, index + tiles_.strips()));
    for (Range rest = piece.rows; !rest.empty();) {
      const Range needed = first_needed_rows(matmul_, rest);
      if (piece.terms.begin == 0 && !matmul_.b_transposed && !matmul_.accumulate)
        clear(Block(matmul_.c, {rest.begin, needed.begin}, piece.columns));
      for (int64_t row = needed.begin; row < needed.end; row += kBlockRows)
        multiply_rows(piece, needed.intersect({row, row + kBlockRows}));
      rest.begin = needed.end;
    }
  }

  static void clear(const Block& block) {
    for (int64_t row = 0; row < block.rows; ++row) {
      std::memset(block.data + row * block.stride * size_of(block.type), 0,
                  block.columns * size_of(block.type));
    }
  }

  Tile sums_for(const Piece& piece, int64_t first_row) const {
    const Operand& c = matmul_.c;
    if (c.type == DType::f32)
      return Tile{c.as<float>(), c.columns}.from(first_row, piece.columns.begin);
    if (!tiles_.has_tile_sums()) return {tiles_.block_sums(thread_), tiles_.sum_stride()};
    return Tile{tiles_.tile_sums(region_), tiles_.sum_stride()}.from(
        piece.strip * kStripRows + first_row - piece.rows.begin, 0);
  }

  // Multiplies up to kBlockRows rows with every panel.
  void multiply_rows(const Piece& piece, Range rows) {
    if (std::exchange(packed_round_, piece.round) != piece.round) pack_panels(piece);
    const bool is_f32 = matmul_.c.type == DType::f32;
    const Tile sums = sums_for(piece, rows.begin);
    const Strided a = rows_of_a(piece, rows);
    // Prefetching the next panels any earlier would evict those in use.
    const bool ends_soon = tiles_.strips() - piece.strip <= 4;
    if (matmul_.a_transposed) {
      advance_next_strip(
          round_up(ceil_div(next_.piece.terms.size(), ceil_div(piece.rows.size(), kBlockRows)), 2));
    } else {
      prefetch_rows_after(piece, rows);
    }
    for (int64_t column = 0; column < piece.columns.size(); column += kPanel) {
      const TileMatmul block{.a = a,
                             .b = panel(piece, column),
                             .c = sums.from(0, column),
                             .rows = rows.size(),
                             .columns = std::min(kPanel, piece.columns.size() - column),
                             .words = words_of(piece),
                             .accumulate = (is_f32 && matmul_.accumulate) || piece.terms.begin > 0};
      if (ends_soon && lookahead_.is_done()) prefetch_next_b(block.words);
      if (is_f32 && block.columns % kLanes != 0) {
        multiply_at_edge(block);
      } else {
        multiply_tiles<Words>(block, lookahead_);
      }
    }
    if (is_f32 || piece.terms.end < matmul_.k) return;
    write_bf16(sums, Block(matmul_.c, rows, piece.columns));
  }

  void write_bf16(Tile sums, const Block& out) const {
    for (int64_t row = 0; row < out.rows; ++row) {
      const float* from = sums.row(row);
      Bf16* to = out.row<Bf16>(row);
      if (matmul_.accumulate) {
        for_lanes(0, out.columns, [=](int64_t i, auto n) HWY_ATTR {
          store(load(from + i, n) + load(to + i, n), to + i, n);
        });
      } else {
        copy_converted(from, out.columns, to);
      }
    }
  }

  void prefetch_rows_after(const Piece& piece, Range rows) {
    Piece next = rows.end < piece.rows.end ? piece : next_.piece;
    if (rows.end < piece.rows.end) next.rows.begin = rows.end;
    next.rows.end = std::min(next.rows.end, next.rows.begin + kBlockRows);
    lookahead_.clear();
    lookahead_.add(a_of(next));
  }

  // As many rows as one block has time for.
  void prefetch_next_b(int64_t words) {
    if (next_b_.rows == 0) return;
    Block part = next_b_;
    const int64_t row_bytes = part.columns * size_of(part.type);
    part.rows = std::min(part.rows, ceil_div(Lookahead::kBytesPerWord * words, row_bytes + 1));
    next_b_.rows -= part.rows;
    next_b_.data += part.rows * part.stride * size_of(part.type);
    lookahead_.add(part);
  }

  // Packs the terms that were prefetched during the last rows, and prefetches as many more. A whole
  // strip would not stay in the cache where a's stride is a multiple of a large power of two.
  void advance_next_strip(int64_t terms) {
    pack_next_strip(next_.prefetched);
    Piece ahead = next_.piece;
    ahead.terms =
        ahead.terms.intersect(Range{0, terms}.shifted(ahead.terms.begin + next_.prefetched));
    next_.prefetched += ahead.terms.size();
    lookahead_.clear();
    lookahead_.add(a_of(ahead));
  }

  void pack_next_strip(int64_t count) {
    const Piece& piece = next_.piece;
    const Range terms = Range{std::exchange(next_.packed, count), count}.shifted(piece.terms.begin);
    for (int64_t row = 0; row < piece.rows.size(); row += kGroupRows) {
      pack_terms<kGroupRows>(matmul_.a, piece.terms, terms, piece.rows.begin + row,
                             group_at(row, 1 - buffer_));
    }
  }

  // A packed strip consists of groups of rows, each [words, kGroupRows].
  float* group_at(int64_t row, int64_t buffer) const {
    return tiles_.strip(thread_, buffer) + row / kGroupRows * kGroupRows * tiles_.strip_stride();
  }

  // For rows of c that end within a vector.
  void multiply_at_edge(const TileMatmul& part) {
    TileMatmul padded = part;
    padded.c = {tiles_.block_sums(thread_), kPanel};
    padded.accumulate = false;
    multiply_tiles<Words>(padded, lookahead_);
    for (int64_t row = 0; row < part.rows; ++row) {
      float* out = part.c.row(row);
      for_lanes(0, part.columns, [&](int64_t i, auto n) HWY_ATTR {
        const Floats sum = load(padded.c.row(row) + i);
        store(part.accumulate ? load(out + i, n) + sum : sum, out + i, n);
      });
    }
  }

  // Packs some of a piece's terms, which lie down the columns of `matrix`, into words of kWidth
  // columns from `column` on. Whole vectors are written, so a row may spill into the next.
  template <int64_t kWidth>
  HWY_INLINE void pack_terms(const Operand& matrix, Range all, Range terms, int64_t column,
                             float* to) const {
    constexpr int64_t kVectorWidth = round_up(kWidth, kLanes);
    const T* const from = matrix.as<const T>() + column;
    const int64_t stride = matrix.columns;
    const NeededTokens order = terms_;
    const auto row = [&](int64_t term) { return from + order.index(term) * stride; };
    to += (terms.begin - all.begin) / Words::kTerms * kWidth;
    int64_t term = terms.begin;
    if (column + kVectorWidth <= stride) {
      for (; term + Words::kTerms <= terms.end; term += Words::kTerms, to += kWidth) {
        const T* first = row(term);
        const T* second = row(term + Words::kTerms - 1);
#pragma GCC unroll 4
        for (int64_t i = 0; i < kWidth; i += kLanes)
          store(Words::load_joined(first + i, second + i), to + i);
      }
    }
    for (; term < terms.end; term += Words::kTerms, to += kWidth) {
      pack_down<Words>(row(term), term + 1 < terms.end ? row(term + 1) : nullptr,
                       std::min(kWidth, stride - column), to);
    }
  }

  // Rows of fp32 are read where they lie.
  Strided rows_of_a(const Piece& piece, Range rows) const {
    if (matmul_.a_transposed) {
      const int64_t row = rows.begin - piece.rows.begin;
      return {group_at(row, buffer_) + row % kGroupRows, 1, kGroupRows};
    }
    const Block a(matmul_.a, rows, piece.terms);
    if constexpr (std::is_same_v<T, float>) return Strided::of({a.row<float>(0), a.stride});
    const Tile strip{tiles_.strip(thread_, 0), tiles_.strip_stride()};
    for (int64_t row = 0; row < a.rows; ++row)
      pack_along<Words>(a.row<const T>(row), a.columns, strip.row(row));
    return Strided::of(strip);
  }

  // Each panel is [words, kPanel].
  void pack_panels(const Piece& piece) const {
    if (matmul_.b_transposed) return pack_transposed_panels(piece);
    for (int64_t column = 0; column < piece.columns.size(); column += kPanel) {
      pack_terms<kPanel>(matmul_.b, piece.terms, piece.terms, piece.columns.begin + column,
                         panel(piece, column).data);
    }
  }

  void pack_transposed_panels(const Piece& piece) const {
    const Block b = b_of(piece);
    for (int64_t first = 0; first < b.rows; first += kLanes) {
      std::array<const T*, kLanes> rows{};
      for (int64_t i = 0; i < std::min(kLanes, b.rows - first); ++i) rows[i] = b.row<T>(first + i);
      pack_transposed<Words>(rows.data(), b.columns,
                             panel(piece, first / kPanel * kPanel).from(0, first % kPanel));
    }
  }

  const MatmulOperands& matmul_;
  const MatmulTiles& tiles_;
  const NeededTokens& terms_;
  int thread_;
  int64_t region_ = 0;
  int64_t packed_round_ = -1;
  MatmulTiles::NextPiece next_;
  int64_t buffer_ = 0;  // of the current strip of a transposed a
  Block next_b_;        // what has not been prefetched of the next round's
  Lookahead lookahead_;
};

template <class T, class Words = Fp32Words>
void packed_matmul(const Launch& launch, const ThreadTeam& team) {
  const MatmulOperands matmul(launch);
  const MatmulTiles tiles = tiles_for(launch, team.size(), Words::kTerms);
  const NeededTokens terms =
      matmul.a_transposed ? NeededTokens(matmul, tiles.token_indices()) : NeededTokens(matmul.k);
  tiles.run(team, [&](int64_t region, int thread) HWY_ATTR {
    Multiplier<T, Words> multiplier(matmul, tiles, terms, thread);
    tiles.take_pieces(region, team, thread, multiplier);
  });
}

GRAPPE_TYPED_KERNEL(packed_matmul, inputs[0])
GRAPPE_BF16_PAIRS_KERNEL(packed_matmul)

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(packed_matmul)
GRAPPE_EXPORT_KERNEL(packed_matmul_in_pairs)

int64_t packed_matmul_workspace(const Launch& launch, int threads) {
  const auto bytes = [&](int64_t terms_per_word) {
    return HWY_NAMESPACE::tiles_for(launch, threads, terms_per_word).workspace_bytes();
  };
  return std::max(bytes(1), launch.inputs[0].type == DType::bf16 ? bytes(2) : 0);
}

}  // namespace grappe::cpu
#endif
