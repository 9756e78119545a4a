// Grappe's own CPU matmul. In each round of a tile, b is packed into panels that stay in the L2
// cache. Each strip of a is then packed and multiplied with every panel, while the inner loop
// prefetches what will be packed next.
#include <memory>
#include <thread>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/packed_matmul.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/lookahead.h"
#include "backend/cpu/matmul_tiles.h"
#include "backend/cpu/tile_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStripRows = MatmulTiles::kStripRows;
constexpr int64_t kStripStride = MatmulTiles::kStripStride;

// A strip keeps a's orientation, so packing it only copies. Each kBlockRows of its rows are
// [kBlockRows, kStripStride], or where a is transposed [depth, kBlockRows].
template <bool kTransposed>
constexpr int64_t in_strip(int64_t row, int64_t term) {
  return kTransposed ? term * kBlockRows + row : row * kStripStride + term;
}

template <class T>
void pack_strip(const Block& a, bool transposed, float* strip) {
  if (!transposed)
    return copy_rows(a.row<T>(0), a.stride, a.rows, a.columns, 1, strip, kStripStride);
  // Eight floats are one move instruction. The next term overwrites the excess.
  constexpr int64_t kMoved = 8;
  for (int64_t term = 0; term < a.rows; ++term) {
    const T* from = a.row<T>(term);
    float* to = strip + in_strip<true>(0, term);
    int64_t row = 0;
    if constexpr (std::is_same_v<T, float>) {
      for (; row + kMoved <= a.columns; row += kBlockRows)
        std::memcpy(to + row * kStripStride, from + row, kMoved * sizeof(T));
      if (row + kBlockRows == a.columns) {
        std::memcpy(to + row * kStripStride, from + row, kBlockRows * sizeof(T));
        continue;
      }
    }
    for (; row < a.columns; row += kBlockRows) {
      for (int64_t i = 0; i < std::min<int64_t>(kBlockRows, a.columns - row); ++i)
        to[row * kStripStride + i] = to_float(from[row + i]);
    }
  }
}

// Each panel is [depth, kPanel]. Columns past b's last are zero.
template <class T>
void pack_panels(const Block& b, bool transposed, float* panels) {
  const int64_t depth = transposed ? b.columns : b.rows;
  const int64_t columns = transposed ? b.rows : b.columns;
  const int64_t whole = columns / kPanel * kPanel;
  if (whole < columns) std::fill_n(panels + whole * depth, depth * kPanel, 0.0F);
  if (transposed) {
    for (int64_t first = 0; first < columns; first += kPanel) {
      transpose(b.row<const T>(first), b.stride, std::min(kPanel, columns - first), depth,
                {panels + first * depth, kPanel});
    }
    return;
  }
  for (int64_t term = 0; term < depth; ++term) {
    const T* from = b.row<T>(term);
    float* to = panels + term * kPanel;
    for (int64_t first = 0; first < whole; first += kPanel) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kPanel; i += kLanes)
        store(load(from + first + i), to + first * depth + i);
    }
    copy_converted(from + whole, columns - whole, to + whole * depth);
  }
}

// c [kRows, kVectors] = strip times panel, plus the old c where `accumulate` is set.
template <bool kTransposed, int kRows, int kVectors = kPanelVectors>
HWY_NOINLINE void multiply_sums(const float* strip, const float* panel, int64_t depth,
                                bool accumulate, Tile c, Lookahead& lookahead) {
  BlockSums<kRows, kVectors> sums(c);
  constexpr int64_t kRowStep = in_strip<kTransposed>(1, 0);
  constexpr int64_t kTermStep = in_strip<kTransposed>(0, 1);
  Lookahead ahead = lookahead;
  for (; depth >= 4; depth -= 4, strip += 4 * kTermStep, panel += 4 * kPanel) {
#pragma GCC unroll 4
    for (int term = 0; term < 4; ++term)
      sums.add_term(strip + term * kTermStep, kRowStep, panel + term * kPanel);
    ahead.fetch_line();
  }
  for (int term = 0; term < depth; ++term)
    sums.add_term(strip + term * kTermStep, kRowStep, panel + term * kPanel);
  lookahead = ahead;
  sums.write(accumulate, c);
}

// Like multiply_sums, but also for a partial block at an edge.
template <bool kTransposed>
HWY_INLINE void multiply_part(const float* strip, const float* panel, int64_t depth, int64_t rows,
                              int64_t columns, bool accumulate, Tile c, Lookahead& lookahead) {
  if (rows == kBlockRows && columns == kPanel)
    return multiply_sums<kTransposed, kBlockRows>(strip, panel, depth, accumulate, c, lookahead);
  alignas(64) std::array<float, kBlockRows * kPanel> floats;
  const Tile sums{floats.data(), kPanel};
  const auto multiply = rows <= 2 ? multiply_sums<kTransposed, 2>
                        : columns <= kPanel / 2
                            ? multiply_sums<kTransposed, kBlockRows, kPanelVectors / 2>
                        : rows <= 4 ? multiply_sums<kTransposed, 4>
                                    : multiply_sums<kTransposed, kBlockRows>;
  multiply(strip, panel, depth, false, sums, lookahead);
  for (int64_t r = 0; r < rows; ++r) {
    for_lanes(0, columns, [&](int64_t i, auto n) HWY_ATTR {
      const Floats sum = load(sums.row(r) + i);
      store(accumulate ? load(c.row(r) + i, n) + sum : sum, c.row(r) + i, n);
    });
  }
}

// One thread's work on a matmul.
template <class T, bool kTransposed>
class Multiplier {
 public:
  Multiplier(const MatmulOperands& matmul, const MatmulTiles& tiles, int thread)
      : matmul_(matmul),
        tiles_(tiles),
        panels_(tiles.panels(thread)),
        strip_(tiles.strip(thread)) {}

  // Does its own region, and then steals work from the others, since cores differ in speed.
  void work_from(int64_t own_region) {
    constexpr int64_t kWorthPacking = 3;  // pieces left in a region
    for (int64_t i = 0; i < tiles_.regions(); ++i) {
      const int64_t region = (own_region + i) % tiles_.regions();
      if (i == 0 || tiles_.progress(region)->claimed + kWorthPacking <= tiles_.pieces())
        work_on(region);
    }
  }

 private:
  using Piece = MatmulTiles::Piece;

  // A few rows stay in the L1 cache, but those of a transposed a must fill whole cache lines.
  static constexpr int64_t kPackedRows = kTransposed ? kStripRows : kBlockRows;

  Block a_of(const Piece& piece, int64_t first) const {
    const Range rows = Range{0, kPackedRows}.shifted(piece.rows.begin + first);
    return {matmul_.a, piece.rows.intersect(rows), piece.terms, kTransposed};
  }
  Block b_of(const Piece& piece) const {
    return {matmul_.b, piece.terms, piece.columns, matmul_.b_transposed};
  }

  void work_on(int64_t region) {
    MatmulTiles::Progress& progress = *tiles_.progress(region);
    int64_t packed_round = -1;
    for (int64_t index = 0; (index = progress.claimed++) < tiles_.pieces();) {
      const Piece piece = tiles_.piece(region, index);
      std::atomic<int64_t>& rounds_done = progress.rounds_done[piece.strip];
      while (rounds_done < piece.round) std::this_thread::yield();  // another thread has that piece
      if (!piece.rows.empty() && !piece.columns.empty()) {
        if (std::exchange(packed_round, piece.round) != piece.round) {
          pack_panels<T>(b_of(piece), matmul_.b_transposed, panels_);
          next_panels_ = Lookahead(b_of(piece_at(region, index + tiles_.strips())));
        }
        multiply(region, piece, piece_at(region, index + 1));
      }
      rounds_done.store(piece.round + 1, std::memory_order_release);
    }
  }

  Piece piece_at(int64_t region, int64_t index) const {
    return index < tiles_.pieces() ? tiles_.piece(region, index) : Piece{};
  }

  void multiply(int64_t region, const Piece& piece, const Piece& next) {
    const Block out(matmul_.c, piece.rows, piece.columns);
    const Tile c = out.type == DType::f32 ? Tile{out.row<float>(0), out.stride}
                                          : Tile{tiles_.sums(region), tiles_.sum_stride()}.from(
                                                piece.strip * kStripRows, 0);
    const int64_t depth = piece.terms.size();
    // Prefetching the next panels any earlier would evict those in use.
    const bool ends_soon = tiles_.strips() - piece.strip <= 3;
    for (int64_t row = 0; row < out.rows; row += kBlockRows) {
      if (row % kPackedRows == 0) {
        pack_strip<T>(a_of(piece, row), kTransposed, strip_);
        next_strip_ = Lookahead(row + kPackedRows < out.rows ? a_of(piece, row + kPackedRows)
                                                             : a_of(next, 0));
      }
      for (int64_t column = 0; column < out.columns; column += kPanel) {
        multiply_part<kTransposed>(
            strip_ + row % kPackedRows * kStripStride, panels_ + column * depth, depth,
            std::min<int64_t>(kBlockRows, out.rows - row), std::min(kPanel, out.columns - column),
            matmul_.accumulate || piece.terms.begin > 0, c.from(row, column),
            ends_soon && next_strip_.is_done() ? next_panels_ : next_strip_);
      }
    }
    if (out.type != DType::f32 && piece.terms.end == matmul_.k)
      copy_rows(c.data, c.stride, out.rows, out.columns, 1, out.row<Bf16>(0), out.stride);
  }

  const MatmulOperands& matmul_;
  const MatmulTiles& tiles_;
  float* panels_;
  float* strip_;
  Lookahead next_panels_;
  Lookahead next_strip_;
};

template <class T>
void packed_matmul(const Launch& launch, const ThreadTeam& team) {
  const MatmulOperands matmul(launch);
  const MatmulTiles tiles(launch, team.size());
  std::uninitialized_value_construct_n(tiles.progress(0), tiles.regions());
  team.for_each(tiles.regions(), [&](int64_t region, int thread) HWY_ATTR {
    if (matmul.a_transposed) return Multiplier<T, true>(matmul, tiles, thread).work_from(region);
    Multiplier<T, false>(matmul, tiles, thread).work_from(region);
  });
}

GRAPPE_TYPED_KERNEL(packed_matmul, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(packed_matmul)

int64_t packed_matmul_workspace(const Launch& launch, int threads) {
  return MatmulTiles(launch, threads).workspace_bytes();
}

}  // namespace grappe::cpu
#endif
