// Splits a packed matmul into work for the threads, and lays out its workspace.
#pragma once

#include <array>
#include <atomic>

#include "backend/matmul_operands.h"
#include "base/range.h"

namespace grappe::cpu {

// The result has one region for each thread, and a region consists of tiles. A tile sums over k in
// rounds, and each round goes down the tile in strips of rows. Only the depth of a round affects
// the result's bits, and it depends on the op and k alone. No dimension may be 0, and only an fp32
// result can accumulate.
class MatmulTiles {
 public:
  // Multiples of the register block of every instruction set.
  static constexpr int64_t kRowUnit = 6;
  static constexpr int64_t kColumnUnit = 64;

  static constexpr int64_t kStripRows = 48;
  static constexpr int64_t kMaxStrips = 43;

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

  MatmulTiles(const Launch& launch, int threads, int64_t terms_per_word);

  int64_t regions() const { return ceil_div(m_, region_rows_) * ceil_div(n_, region_columns_); }
  int64_t strips() const { return ceil_div(tile_rows_, kStripRows); }
  int64_t pieces() const { return pieces_; }  // of each region
  Piece piece(int64_t region, int64_t index) const;

  Progress* progress(int64_t region) const { return reinterpret_cast<Progress*>(base_) + region; }
  float* panels(int thread) const {
    return reinterpret_cast<float*>(progress(threads_)) + thread * thread_floats();
  }
  // One of two buffers for a: [kRowUnit, strip_stride()], or a whole strip if a is transposed.
  float* strip(int thread, int64_t buffer) const {
    return panels(thread) + words_ * tile_columns_ + buffer * kStripRows * strip_stride();
  }
  int64_t strip_stride() const { return round_up(words_, 32) + 16; }  // an odd number of lines
  // [kRowUnit, sum_stride()]: for sums that cannot go straight into the result.
  float* block_sums(int thread) const { return strip(thread, 2); }
  // For a bf16 result that takes several rounds: the sums of the region's current tile.
  bool has_tile_sums() const { return has_bf16_result_ && depth_ < k_; }
  float* tile_sums(int64_t region) const { return panels(threads_) + region * tile_sum_floats(); }
  int64_t sum_stride() const { return tile_columns_ + 16; }
  // Room for the index of each term of a transposed a.
  int32_t* term_indices() const { return reinterpret_cast<int32_t*>(tile_sums(regions())); }

  int64_t workspace_bytes() const;

 private:
  void cut_regions();
  int64_t thread_floats() const {
    return words_ * tile_columns_ + 2 * kStripRows * strip_stride() + kRowUnit * sum_stride();
  }
  int64_t tile_sum_floats() const { return has_tile_sums() ? tile_rows_ * sum_stride() : 0; }

  int64_t m_;
  int64_t n_;
  int64_t k_;
  int threads_;
  bool has_bf16_result_;
  bool has_transposed_a_;
  std::byte* base_;
  int64_t depth_;  // of a round, in terms
  int64_t words_;  // the same in words
  int64_t region_rows_ = 0;
  int64_t region_columns_ = 0;
  int64_t tile_rows_;
  int64_t tile_columns_;
  int64_t pieces_;
};

}  // namespace grappe::cpu
