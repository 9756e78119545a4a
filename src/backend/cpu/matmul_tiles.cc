// Picks the regions with the lowest estimated cost, and sizes the tiles for the L2 cache.
#include "backend/cpu/matmul_tiles.h"

#include <unistd.h>

#include <limits>

namespace grappe::cpu {
namespace {

// The limit for b's packed panels: half of the L2 cache, since every strip of a reads them again.
int64_t max_panel_floats() {
  static const int64_t cache_bytes =
      std::clamp<int64_t>(::sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10, 2 << 20);
  return cache_bytes / 2 / size_of(DType::f32);
}

// Splits `whole` into the fewest equal parts of at most `limit`, and returns their size, which is a
// multiple of `unit`.
int64_t even_part(int64_t whole, int64_t limit, int64_t unit) {
  return round_up(ceil_div(whole, ceil_div(whole, limit / unit * unit)), unit);
}

Range part_of(Range whole, int64_t size, int64_t index) {
  return whole.intersect(Range{0, size}.shifted(whole.begin + index * size));
}

}  // namespace

MatmulTiles::MatmulTiles(const Launch& launch, int threads, const MatmulBlocking& blocking)
    : threads_(threads), blocking_(blocking), base_(launch.workspace) {
  const MatmulOperands matmul(launch);
  m_ = matmul.m;
  n_ = matmul.n;
  k_ = matmul.k;
  has_bf16_result_ = matmul.c.type != DType::f32;
  tokens_ = matmul.a.rows;
  depth_ = even_part(k_, blocking.max_depth, blocking.term_unit);
  words_ = depth_ / blocking.terms_per_word;
  cut_regions();
  tile_rows_ = even_part(region_rows_, kMaxStrips * blocking_.strip_rows, blocking_.row_unit);
  tile_columns_ = even_part(region_columns_, std::min<int64_t>(1024, max_panel_floats() / words_),
                            blocking_.column_unit);
  pieces_ = ceil_div(region_rows_, tile_rows_) * ceil_div(region_columns_, tile_columns_) *
            ceil_div(k_, depth_) * strips();
}

void MatmulTiles::cut_regions() {
  // The cost of packing one element, in multiply-adds.
  constexpr int64_t kCostOfA = 8;
  constexpr int64_t kCostOfB = 16;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (int regions_down = 1; regions_down <= threads_; ++regions_down) {
    const int64_t rows = round_up(ceil_div(m_, regions_down), blocking_.row_unit);
    const int64_t columns = round_up(ceil_div(n_, threads_ / regions_down), blocking_.column_unit);
    const int64_t cost = rows * columns +
                         kCostOfA * rows * ceil_div(columns * words_, max_panel_floats()) +
                         kCostOfB * columns * ceil_div(rows, kMaxStrips * blocking_.strip_rows);
    if (cost >= least_cost) continue;
    least_cost = cost;
    region_rows_ = rows;
    region_columns_ = columns;
  }
}

MatmulTiles::Piece MatmulTiles::piece(int64_t region, int64_t index) const {
  if (index >= pieces_) return {};
  const int64_t round = index / strips();
  const int64_t strip = index % strips();
  const int64_t tile = round / ceil_div(k_, depth_);
  const int64_t regions_across = ceil_div(n_, region_columns_);
  const int64_t tiles_across = ceil_div(region_columns_, tile_columns_);
  const Range rows = part_of({0, m_}, region_rows_, region / regions_across);
  const Range columns = part_of({0, n_}, region_columns_, region % regions_across);
  return {
      .round = round,
      .strip = strip,
      .rows = part_of(part_of(rows, tile_rows_, tile / tiles_across), blocking_.strip_rows, strip),
      .columns = part_of(columns, tile_columns_, tile % tiles_across),
      .terms = part_of({0, k_}, depth_, round % ceil_div(k_, depth_))};
}

int64_t MatmulTiles::max_workspace_bytes(Shape result, int threads) {
  constexpr int64_t kStripRows = 64;
  constexpr int64_t kStripStride = 768 + 16;
  const int64_t sum_stride = std::min<int64_t>(1024, round_up(result.columns, 64)) + 16;
  const int64_t tile_rows = std::min(kMaxStrips * kStripRows, result.rows + kStripRows);
  const int64_t floats = std::min(max_panel_floats(), kStripStride * sum_stride) +
                         2 * kStripRows * kStripStride + (kStripRows + tile_rows) * sum_stride;
  return threads * (static_cast<int64_t>(sizeof(Progress)) + floats * size_of(DType::f32));
}

int64_t MatmulTiles::workspace_bytes() const {
  return threads_ * static_cast<int64_t>(sizeof(Progress)) +
         (threads_ * thread_floats() + regions() * tile_sum_floats()) * size_of(DType::f32) +
         tokens_ * size_of(DType::i32);
}

}  // namespace grappe::cpu
