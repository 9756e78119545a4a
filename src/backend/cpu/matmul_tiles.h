// Splits a packed matmul into work for the threads, and lays out its workspace.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "backend/cpu/thread_team.h"
#include "backend/matmul_operands.h"
#include "base/range.h"

namespace grappe::cpu {

// How a kernel wants a matmul cut up.
struct MatmulBlocking {
  int64_t terms_per_word;
  int64_t term_unit;
  int64_t row_unit;  // this and the next are multiples of the block that is held in registers
  int64_t column_unit;
  int64_t strip_rows;
  int64_t max_depth;  // of a round, in terms
};

// The result has one region for each thread, and a region consists of tiles. A tile sums over k in
// rounds, and each round goes down the tile in strips of rows. Only the depth of a round affects
// the result's bits, and it depends on the op and k alone. No dimension may be 0.
class MatmulTiles {
 public:
  // One strip in one round. Those past a region's edge are empty.
  struct Piece {
    int64_t round;  // counted over the region's tiles
    int64_t strip;
    Range rows;
    Range columns;
    Range terms;  // along k

    // The first round writes the result even if it has no terms.
    bool has_work() const {
      return !rows.empty() && !columns.empty() && (!terms.empty() || terms.begin == 0);
    }
  };

  // The piece that a thread expects to take next, and how many of a's stored rows are ready for it.
  struct NextPiece {
    int64_t index = -1;
    Piece piece{};
    int64_t prefetched = 0;
    int64_t packed = 0;
  };

  MatmulTiles(const Launch& launch, int threads, const MatmulBlocking& blocking);

  int64_t strips() const { return ceil_div(tile_rows_, blocking_.strip_rows); }
  // Empty past the region's last piece.
  Piece piece(int64_t region, int64_t index) const;

  // Calls work(own region, thread) on each thread. That then calls take_pieces().
  template <class Work>
  void run(const ThreadTeam& team, const Work& work) const {
    std::uninitialized_value_construct_n(progress(0), regions());
    team.for_each(regions(), work);
  }

  // Does a thread's own region, and then steals work from the others, since cores differ in speed.
  // Calls multiplier.begin(region), and then multiplier.do_piece(index) for each piece it takes.
  template <class Multiplier>
  void take_pieces(int64_t own_region, const ThreadTeam& team, int thread,
                   Multiplier& multiplier) const {
    constexpr int64_t kWorthPacking = 3;  // pieces left in a region
    for (int64_t i = 0; i < regions(); ++i) {
      const int64_t region = (own_region + i) % regions();
      Progress& state = *progress(region);
      if (i > 0 && state.claimed + kWorthPacking > pieces_) continue;
      multiplier.begin(region);
      for (int64_t index = 0; (index = state.claimed++) < pieces_;) {
        std::atomic<int64_t>& rounds_done = state.rounds_done[index % strips()];
        team.await(rounds_done, index / strips(), thread);
        multiplier.do_piece(index);
        team.publish(rounds_done, index / strips() + 1, thread);
      }
    }
  }

  float* panels(int thread) const {
    return reinterpret_cast<float*>(progress(threads_)) + thread * thread_floats();
  }
  // One of two buffers for a: [strip_rows, strip_stride()].
  float* strip(int thread, int64_t buffer) const {
    return panels(thread) + words_ * tile_columns_ + buffer * blocking_.strip_rows * strip_stride();
  }
  int64_t strip_stride() const { return round_up(words_, 32) + 16; }  // an odd number of lines
  // [row_unit, sum_stride()]: for sums that cannot go straight into the result.
  float* block_sums(int thread) const { return strip(thread, 2); }
  // For a bf16 result that takes several rounds: the sums of the region's current tile.
  bool has_tile_sums() const { return has_bf16_result_ && depth_ < k_; }
  float* tile_sums(int64_t region) const { return panels(threads_) + region * tile_sum_floats(); }
  int64_t sum_stride() const { return tile_columns_ + 16; }
  // Room for the index of each token.
  int32_t* token_indices() const { return reinterpret_cast<int32_t*>(tile_sums(regions())); }

  int64_t workspace_bytes() const;
  // A multiple of 64 that is enough for any result up to that size, with any kernel's blocking.
  static int64_t max_workspace_bytes(Shape result, int threads);

 private:
  static constexpr int64_t kMaxStrips = 43;

  struct alignas(64) Progress {
    std::atomic<int64_t> claimed;
    std::array<std::atomic<int64_t>, kMaxStrips> rounds_done;
  };

  void cut_regions();
  int64_t regions() const { return ceil_div(m_, region_rows_) * ceil_div(n_, region_columns_); }
  Progress* progress(int64_t region) const { return reinterpret_cast<Progress*>(base_) + region; }
  int64_t thread_floats() const {
    return words_ * tile_columns_ + 2 * blocking_.strip_rows * strip_stride() +
           blocking_.row_unit * sum_stride();
  }
  int64_t tile_sum_floats() const { return has_tile_sums() ? tile_rows_ * sum_stride() : 0; }

  int64_t m_;
  int64_t n_;
  int64_t k_;
  int threads_;
  bool has_bf16_result_;
  int64_t tokens_;
  MatmulBlocking blocking_;
  std::byte* base_;
  int64_t depth_;  // of a round, in terms
  int64_t words_;  // the same in words
  int64_t region_rows_ = 0;
  int64_t region_columns_ = 0;
  int64_t tile_rows_;
  int64_t tile_columns_;
  int64_t pieces_;  // of each region
};

}  // namespace grappe::cpu
