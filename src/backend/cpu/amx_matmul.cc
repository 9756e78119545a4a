// The bf16 matmul for processors with AMX. As in packed_matmul.cc, panels of b stay in the L2 cache
// while the strips of a pass. AMX is faster than memory, so the next strip is prefetched and packed
// a little at a time, and each block of the result is written as soon as it is summed.
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/amx_matmul.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/lookahead.h"
#include "backend/cpu/matmul_tiles.h"
#include "backend/cpu/needed_tokens.h"
#include "backend/cpu/packing-inl.h"
#include "base/error.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

// A block of the result is two tiles each way. One step adds kBlock terms to it.
constexpr int64_t kBlock = 2 * amx::kSide;
constexpr int64_t kStripRows = 2 * kBlock;

// Rounds are deep, because reading the result again costs more than reading a from the L2 cache.
HWY_MAYBE_UNUSED MatmulTiles tiles_for(const Launch& launch, int threads) {
  return {launch,
          threads,
          {.terms_per_word = 2,
           .term_unit = kBlock,
           .row_unit = kBlock,
           .column_unit = kBlock,
           .strip_rows = kStripRows,
           .max_depth = 1536}};
}

#if HWY_TARGET == HWY_AVX3
constexpr int64_t kTileWords = amx::kSide * amx::kSide;
constexpr int64_t kStepWords = 2 * kTileWords;  // of a, and of b

// a is [steps, kBlock, 16] and b is [steps, 16, kBlock]. sums is [kBlock, kBlock].
HWY_INLINE void multiply_block(const float* a, const float* b, int64_t steps, float* sums,
                               Lookahead& lookahead, int64_t fetches_per_step) {
  amx::zero<0>();
  amx::zero<1>();
  amx::zero<2>();
  amx::zero<3>();
  for (int64_t step = 0; step < steps; ++step, a += kStepWords, b += kStepWords) {
    amx::load_once<6>(b, kBlock);
    amx::load<4>(a, amx::kSide);
    amx::multiply_add<0, 4, 6>();
    amx::load_once<7>(b + amx::kSide, kBlock);
    amx::multiply_add<1, 4, 7>();
    amx::load<5>(a + kTileWords, amx::kSide);
    amx::multiply_add<2, 5, 6>();
    amx::multiply_add<3, 5, 7>();
    for (int64_t i = 0; i < fetches_per_step; ++i) lookahead.fetch_lines();
  }
  amx::store<0>(sums, kBlock);
  amx::store<1>(sums + amx::kSide, kBlock);
  amx::store<2>(sums + amx::kSide * kBlock, kBlock);
  amx::store<3>(sums + amx::kSide * kBlock + amx::kSide, kBlock);
}

// One thread's work on a matmul. Tokens without a target are left out, so a piece's rows, or for a
// weight gradient its terms, count only the needed tokens.
class Multiplier {
 public:
  Multiplier(const MatmulOperands& matmul, const MatmulTiles& tiles, const NeededTokens& tokens,
             int thread)
      : matmul_(matmul),
        tiles_(tiles),
        rows_(matmul.a_transposed ? NeededTokens(matmul.m) : tokens),
        terms_(matmul.a_transposed ? tokens : NeededTokens(matmul.k)),
        thread_(thread) {}

  void begin(int64_t region) {
    region_ = region;
    packed_round_ = -1;
    next_ = {};
  }

  void do_piece(int64_t index) {
    const Piece piece = piece_at(index);
    if (!piece.has_work()) return;
    if (std::exchange(packed_round_, piece.round) != piece.round) pack_panels(piece);
    if (next_.index != index) next_ = {index, piece};  // another thread took the expected piece
    pack_next_strip(tokens_of(piece).size());
    buffer_ = 1 - buffer_;
    next_ = {index + 1, piece_at(index + 1)};
    multiply_strip(piece);
  }

 private:
  using Piece = MatmulTiles::Piece;

  Piece piece_at(int64_t index) const {
    Piece piece = tiles_.piece(region_, index);
    piece.rows = piece.rows.intersect(rows_.all());
    piece.terms = piece.terms.intersect(terms_.all());
    return piece;
  }
  Range tokens_of(const Piece& piece) const {
    if (piece.rows.empty()) return {};
    return matmul_.a_transposed ? piece.terms : piece.rows;
  }
  static int64_t steps_of(const Piece& piece) { return ceil_div(piece.terms.size(), kBlock); }
  // `column` and `row` count from the piece's first.
  float* panel(const Piece& piece, int64_t column) const {
    return tiles_.panels(thread_) + column / kBlock * steps_of(piece) * kStepWords;
  }
  float* block_of_a(const Piece& piece, int64_t row, int64_t buffer) const {
    return tiles_.strip(thread_, buffer) + row / kBlock * steps_of(piece) * kStepWords;
  }
  // Null past the last of `terms`.
  std::array<const Bf16*, kBlock> term_rows(const Operand& matrix, Range terms) const {
    std::array<const Bf16*, kBlock> rows{};
    for (int64_t i = 0; i < std::min(kBlock, terms.size()); ++i)
      rows[i] = matrix.as<const Bf16>() + terms_.index(terms.begin + i) * matrix.columns;
    return rows;
  }

  void multiply_strip(const Piece& piece) {
    const int64_t steps = steps_of(piece);
    const int64_t blocks =
        ceil_div(piece.rows.size(), kBlock) * ceil_div(piece.columns.size(), kBlock);
    const int64_t next_tokens = tokens_of(next_.piece).size();
    int64_t done = 0;
    for (int64_t row = 0; row < piece.rows.size(); row += kBlock) {
      for (int64_t column = 0; column < piece.columns.size(); column += kBlock) {
        const Box block{
            piece.rows.intersect(Range{row, row + kBlock}.shifted(piece.rows.begin)),
            piece.columns.intersect(Range{column, column + kBlock}.shifted(piece.columns.begin))};
        const int64_t ready = next_.prefetched;
        lookahead_.clear();
        prefetch_result(piece, block);
        prefetch_next_strip(next_tokens * ++done / blocks);
        alignas(64) std::array<float, kBlock * kBlock> sums;
        multiply_block(block_of_a(piece, row, buffer_), panel(piece, column), steps, sums.data(),
                       lookahead_,
                       ceil_div(lookahead_.fetches_needed(), std::max<int64_t>(1, steps)));
        pack_next_strip(matmul_.a_transposed ? ready / kBlock * kBlock : ready);
        write_result(piece, block, {sums.data(), kBlock});
      }
    }
  }

  bool is_last_round(const Piece& piece) const { return piece.terms.end >= terms_.all().end; }
  // What earlier rounds of a bf16 result have summed.
  Tile tile_sums(const Piece& piece, const Box& block) const {
    return Tile{tiles_.tile_sums(region_), tiles_.sum_stride()}.from(
        piece.strip * kStripRows + block.rows.begin - piece.rows.begin,
        block.columns.begin - piece.columns.begin);
  }

  void prefetch_result(const Piece& piece, const Box& block) {
    if (matmul_.c.type == DType::f32 || is_last_round(piece))
      lookahead_.add(Block(matmul_.c, rows_.span(block.rows), block.columns));
    if (!tiles_.has_tile_sums()) return;
    const Tile sums = tile_sums(piece, block);
    lookahead_.add(Block({reinterpret_cast<std::byte*>(sums.data), DType::f32, kBlock, sums.stride},
                         {0, block.rows.size()}, {0, kBlock}));
  }

  void write_result(const Piece& piece, const Box& block, Tile sums) const {
    const Operand c = matmul_.c;
    const NeededTokens rows = rows_;
    const auto lanes = static_cast<uint32_t>((uint64_t{1} << block.columns.size()) - 1);
    const auto at = [&](int64_t row) {
      return rows.index(block.rows.begin + row) * c.columns + block.columns.begin;
    };
    const bool adds = (c.type == DType::f32 && matmul_.accumulate) || piece.terms.begin > 0;
    if (c.type == DType::f32) {
      for (int64_t row = 0; row < block.rows.size(); ++row)
        write_floats(sums.row(row), lanes, adds, c.as<float>() + at(row));
      return;
    }
    if (!is_last_round(piece)) {
      const Tile later = tile_sums(piece, block);
      for (int64_t row = 0; row < block.rows.size(); ++row)
        write_floats(sums.row(row), lanes, adds, later.row(row));
      return;
    }
    const Tile earlier = adds ? tile_sums(piece, block) : sums;
    for (int64_t row = 0; row < block.rows.size(); ++row) {
      Floats low = load(sums.row(row));
      Floats high = load(sums.row(row) + kLanes);
      if (adds) {
        low = low + load(earlier.row(row));
        high = high + load(earlier.row(row) + kLanes);
      }
      if (matmul_.accumulate) {
        alignas(64) std::array<Bf16, kBlock> before;
        _mm512_store_si512(before.data(), _mm512_maskz_loadu_epi16(lanes, c.as<Bf16>() + at(row)));
        low = low + load(before.data());
        high = high + load(before.data() + kLanes);
      }
      __m512i halves;
      asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(halves) : "v"(high.raw), "v"(low.raw));
      _mm512_mask_storeu_epi16(c.as<Bf16>() + at(row), lanes, halves);
    }
  }

  static HWY_INLINE void write_floats(const float* from, uint32_t lanes, bool adds, float* to) {
    for (int64_t i = 0; i < kBlock; i += kLanes) {
      const auto mask = static_cast<__mmask16>(lanes >> i);
      Floats sum = load(from + i);
      if (adds) sum = sum + Floats{_mm512_maskz_loadu_ps(mask, to + i)};
      _mm512_mask_storeu_ps(to + i, mask, sum.raw);
    }
  }

  // A whole strip would not stay in the cache where a's stride is a multiple of a large power of
  // two, so each part is packed right after the block during which it was prefetched.
  void prefetch_next_strip(int64_t count) {
    const Piece& piece = next_.piece;
    const Range tokens =
        Range{std::exchange(next_.prefetched, count), count}.shifted(tokens_of(piece).begin);
    lookahead_.add(matmul_.a_transposed ? Block(matmul_.a, terms_.span(tokens), piece.rows)
                                        : Block(matmul_.a, rows_.span(tokens), piece.terms));
  }

  // Packs the strip's first `count` tokens. Rows past the last one keep what they held.
  void pack_next_strip(int64_t count) {
    const Piece& piece = next_.piece;
    const Range tokens{std::exchange(next_.packed, count), count};
    if (!matmul_.a_transposed) {
      const int64_t terms = piece.terms.size();
      for (int64_t row = tokens.begin; row < tokens.end; ++row) {
        const Bf16* from = matmul_.a.as<const Bf16>() +
                           rows_.index(piece.rows.begin + row) * matmul_.k + piece.terms.begin;
        float* to = block_of_a(piece, row, 1 - buffer_) + row % kBlock * amx::kSide;
        for (int64_t term = 0; term < terms; term += kBlock, to += kStepWords)
          store(AmxWords::load_terms(from + term, terms - term), to);
      }
      return;
    }
    for (int64_t term = tokens.begin; term < tokens.end; term += kBlock) {
      const std::array from = term_rows(matmul_.a, {piece.terms.begin + term, piece.terms.end});
      for (int64_t row = 0; row < piece.rows.size(); row += kBlock) {
        float* to = block_of_a(piece, row, 1 - buffer_) + term / kBlock * kStepWords;
        pack_down_transposed(from.data(), {piece.rows.begin + row, piece.rows.end},
                             {to, amx::kSide});
      }
    }
  }

  void pack_panels(const Piece& piece) const {
    if (matmul_.b_transposed) return pack_transposed_panels(piece);
    const int64_t columns = piece.columns.size();
    for (int64_t term = 0; term < piece.terms.size(); term += kBlock) {
      std::array rows = term_rows(matmul_.b, {piece.terms.begin + term, piece.terms.end});
      for (int64_t column = 0; column < columns; column += kBlock) {
        const Tile to{panel(piece, column) + term / kBlock * kStepWords, kBlock};
        const auto row = [&](int64_t i) {
          return rows[i] == nullptr ? nullptr : rows[i] + piece.columns.begin + column;
        };
        for (int64_t word = 0; word < amx::kSide; ++word) {
          pack_down<AmxWords>(row(2 * word), row(2 * word + 1), std::min(kBlock, columns - column),
                              to.row(word));
        }
      }
    }
  }

  void pack_transposed_panels(const Piece& piece) const {
    const Block b(matmul_.b, piece.columns, piece.terms);
    for (int64_t first = 0; first < b.rows; first += kLanes) {
      std::array<const Bf16*, kLanes> rows{};
      for (int64_t i = 0; i < std::min(kLanes, b.rows - first); ++i)
        rows[i] = b.row<Bf16>(first + i);
      pack_transposed<AmxWords>(rows.data(), b.columns,
                                {panel(piece, first) + first % kBlock, kBlock});
    }
  }

  const MatmulOperands& matmul_;
  const MatmulTiles& tiles_;
  NeededTokens rows_;
  NeededTokens terms_;
  int thread_;
  amx::ConfiguredTiles registers_;
  int64_t region_ = 0;
  int64_t packed_round_ = -1;
  MatmulTiles::NextPiece next_;
  int64_t buffer_ = 0;  // of the current strip
  Lookahead lookahead_;
};

// An input gradient is zero for a token without a target.
void clear_skipped_rows(const MatmulOperands& matmul) {
  if (matmul.targets == nullptr || matmul.a_transposed || matmul.b_transposed || matmul.accumulate)
    return;
  for (int64_t row = 0; row < matmul.m; ++row) {
    if (matmul.targets[row] == kNoTarget)
      std::fill_n(matmul.c.as<Bf16>() + row * matmul.n, matmul.n, Bf16{});
  }
}

void amx_matmul_kernel(const Launch& launch, const ThreadTeam& team) {
  const MatmulOperands matmul(launch);
  const MatmulTiles tiles = tiles_for(launch, team.size());
  const NeededTokens tokens(matmul, tiles.token_indices());
  clear_skipped_rows(matmul);
  tiles.run(team, [&](int64_t region, int thread) HWY_ATTR {
    Multiplier multiplier(matmul, tiles, tokens, thread);
    tiles.take_pieces(region, team, thread, multiplier);
  });
}
#else
void amx_matmul_kernel(const Launch& launch, const ThreadTeam& /*team*/) {
  fail("{}: the kernel for AMX also needs AVX-512", launch.op.name());
}
#endif

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(amx_matmul)

int64_t amx_matmul_workspace(const Launch& launch, int threads) {
  return HWY_NAMESPACE::tiles_for(launch, threads).workspace_bytes();
}

}  // namespace grappe::cpu
#endif
