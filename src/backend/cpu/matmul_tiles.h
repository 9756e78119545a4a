// Splits a packed matmul into work for the threads, and lays out its workspace.
#pragma once

#include <array>
#include <atomic>

#include "backend/matmul_operands.h"
#include "base/range.h"

namespace grappe::cpu {

// The result has one region for each thread, and a region consists of tiles. A tile sums over k in
// rounds, and each round goes down the tile in strips of rows. Only the depth of a round affects
// the result's bits, and it depends on k alone. No dimension may be 0, and only an fp32 result can
// accumulate.
class MatmulTiles {
 public:
  // Multiples of the register block of every instruction set.
  static constexpr int64_t kRowUnit = 6;
  static constexpr int64_t kColumnUnit = 64;

  static constexpr int64_t kMaxDepth = 256;
  static constexpr int64_t kStripRows = 48;
  static constexpr int64_t kMaxStrips = 43;
  static constexpr int64_t kStripStride = kMaxDepth + 16;  // an odd number of cache lines

  // One strip in one round. Those past a region's edge are empty.
  struct Piece {
    int64_t round;  // counted over the region's tiles
    int64_t strip;
    Range rows;
    Range columns;
    Range terms;  // along k
  };

  // For work stealing: a thread that has finished its region takes pieces of another.
  struct alignas(64) Progress {
    std::atomic<int64_t> claimed;
    std::array<std::atomic<int64_t>, kMaxStrips> rounds_done;
  };

  MatmulTiles(const Launch& launch, int threads);

  int64_t regions() const { return ceil_div(m_, region_rows_) * ceil_div(n_, region_columns_); }
  int64_t strips() const { return ceil_div(tile_rows_, kStripRows); }
  int64_t pieces() const { return pieces_; }  // of each region
  Piece piece(int64_t region, int64_t index) const;

  Progress* progress(int64_t region) const { return reinterpret_cast<Progress*>(base_) + region; }
  float* panels(int thread) const {
    return reinterpret_cast<float*>(progress(threads_)) + thread * thread_floats();
  }
  float* strip(int thread) const { return panels(thread) + panel_floats(); }
  // For a result that is not fp32: the fp32 sums of the region's current tile.
  float* sums(int64_t region) const { return panels(threads_) + region * sum_floats(); }
  int64_t sum_stride() const { return tile_columns_ + 16; }

  int64_t workspace_bytes() const;

 private:
  void cut_regions();
  int64_t panel_floats() const { return depth_ * tile_columns_; }
  int64_t thread_floats() const { return panel_floats() + kStripRows * kStripStride; }
  int64_t sum_floats() const { return has_bf16_result_ ? tile_rows_ * sum_stride() : 0; }

  int64_t m_;
  int64_t n_;
  int64_t k_;
  int threads_;
  bool has_bf16_result_;
  std::byte* base_;
  int64_t depth_;
  int64_t region_rows_ = 0;
  int64_t region_columns_ = 0;
  int64_t tile_rows_;
  int64_t tile_columns_;
  int64_t pieces_;
};

}  // namespace grappe::cpu
