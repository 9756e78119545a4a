// Matmuls of bf16 tiles on tensor cores. A warp holds some rows of the result in registers, and the
// right factor is in shared memory. The left one is anything with a fragment() function.
#pragma once

#include "backend/cuda/kernel_tools.cuh"

// As in kernel_tools.cuh.
// NOLINTBEGIN(modernize-avoid-c-arrays, misc-use-anonymous-namespace)

namespace grappe::cuda {

constexpr int kTileWarps = 4;  // of a block that multiplies tiles
constexpr int kTileThreads = kTileWarps * kLanes;
constexpr int kFragment = 16;  // the side of a square that a warp holds as a uint4 in each lane
constexpr int kQuad = 4;       // the lanes that share a row

// A lane holds elements of every eighth row. `slot` counts those rows.
__device__ inline int row_of_slot(int slot) { return 8 * slot + lane_index() / kQuad; }
__device__ inline int first_own_column() { return 2 * (lane_index() % kQuad); }
__device__ inline bool leads_quad() { return lane_index() % kQuad == 0; }

// Tiles are read and written in pairs: two neighbours in a row, from an even column on.
__device__ inline Floats<2> elements_of(uint32_t pair) {
  return {{__uint_as_float(pair << 16U), __uint_as_float(pair & 0xffff0000U)}};
}

struct Place {
  int slot;
  int row;
  int column;
  int lane_column;  // the column, less first_own_column()
};

// A part of a matrix in global memory. It reads as 0 outside its rows and columns.
struct GlobalTile {
  Bf16* data;
  int stride;
  int rows;
  int columns;  // a multiple of 8

  __device__ GlobalTile from_row(int first) const {
    return {data + int64_t{first} * stride, stride, rows - first, columns};
  }
  __device__ GlobalTile from_column(int first) const {
    return {data + first, stride, rows, columns - first};
  }
  // From this lane's first pair on. Its other pairs then lie at constant offsets, which need no
  // registers.
  __device__ GlobalTile of_lane() const {
    return from_row(row_of_slot(0)).from_column(first_own_column());
  }
  __device__ bool has(int row, int column) const { return row < rows && column < columns; }
  __device__ Bf16* address(int row, int column) const {
    return data + int64_t{row} * stride + column;
  }

  __device__ uint32_t pair(int row, int column) const {
    return has(row, column) ? *reinterpret_cast<const uint32_t*>(address(row, column)) : 0;
  }
  __device__ void set_pair(int row, int column, uint32_t pair) const {
    if (has(row, column)) *reinterpret_cast<uint32_t*>(address(row, column)) = pair;
  }
  __device__ uint32_t pair(Place at) const { return of_lane().pair(8 * at.slot, at.lane_column); }
  __device__ void set_pair(Place at, uint32_t pair) const {
    of_lane().set_pair(8 * at.slot, at.lane_column, pair);
  }
  __device__ uint4 fragment(int down, int across) const {
    const GlobalTile x = of_lane().from_row(down * kFragment);
    const int column = across * kFragment;
    return {x.pair(0, column), x.pair(8, column), x.pair(0, column + 8), x.pair(8, column + 8)};
  }
};

// Some rows of a SharedTile, from a multiple of 8 on. The 16-byte packs of a row are permuted by
// the row's index, so that the same pack of eight rows lies in all of the banks.
template <int kColumns>
struct SharedRows {
  static_assert(kColumns % 64 == 0);

  Bf16* data;

  __device__ Bf16* address(int row, int column) const {
    return data + (row * kColumns + (column ^ (row % 8 * 8)));
  }
  __device__ uint32_t* pair_at(Place at) const {
    return reinterpret_cast<uint32_t*>(
        address(row_of_slot(0), at.lane_column % 64 + first_own_column()) + 8 * at.slot * kColumns +
        at.lane_column / 64 * 64);
  }
  __device__ uint32_t pair(Place at) const { return *pair_at(at); }
  __device__ void set_pair(Place at, uint32_t pair) const { *pair_at(at) = pair; }

  // Its quarters come column by column, as a left factor needs them, or else row by row.
  template <bool kByColumns, bool kTransposes>
  __device__ uint4 square(int down, int across) const {
    const int quarter = lane_index() / 8;
    const int row = lane_index() % 8 + 8 * (kByColumns ? quarter % 2 : quarter / 2);
    const int column = 8 * (kByColumns ? quarter / 2 : quarter % 2);
    // The permutation stays within 64 columns, so the rest of the offset is a constant.
    return ptx::load_matrices<kTransposes>(address(row, across % 4 * kFragment + column) +
                                           down * kFragment * kColumns + across / 4 * 64);
  }
  __device__ uint4 fragment(int down, int across) const {
    return square<true, false>(down, across);
  }
};

template <int kRows, int kColumns>
struct SharedTile {
  alignas(16) Bf16 elements[kRows * kColumns];

  __device__ SharedRows<kColumns> from_row(int first) { return {elements + first * kColumns}; }

  // By the whole block. The tile is ready after await_tiles().
  __device__ void fetch(const GlobalTile& from) {
    constexpr int kPacks = kColumns / 8;
    const int first = thread_in_block() / kPacks;
    const int column = thread_in_block() % kPacks * 8;
    GlobalTile rest = from.from_row(first).from_column(column);
#pragma unroll
    for (int below = 0; below < kRows; below += kTileThreads / kPacks) {
      Bf16* to = from_row(below / 8 * 8).address(first + below % 8, column);
      ptx::copy_async(to, rest.data, rest.has(0, 0));
      rest = rest.from_row(kTileThreads / kPacks);
    }
  }
};

// A left factor whose rows are 16 columns of a tile.
template <int kColumns>
struct TransposedColumns {
  SharedRows<kColumns> tile;
  int first_column;

  __device__ uint4 fragment(int down, int across) const {
    return tile.template square<false, true>(across, first_column / kFragment + down);
  }
};

__device__ inline void await_tiles() {
  ptx::await_copies();
  __syncthreads();
}

// A warp's rows of a result, in fp32. As a left factor, it is rounded to bf16.
template <int kRows, int kColumns>
struct Sums {
  static constexpr int kSlots = kRows / 8;

  float values[kRows / kFragment][kColumns / 8][4] = {};

  // Calls body(place, value) for this lane's elements.
  template <class Body>
  __device__ void each(const Body& body) {
    each_pair([&](Place at, float* pair) {
      body(at, pair[0]);
      body(Place{at.slot, at.row, at.column + 1, at.lane_column + 1}, pair[1]);
    });
  }
  // The same with body(place, value, other's value).
  template <class Body>
  __device__ void each_with(Sums& other, const Body& body) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
#pragma unroll
      for (int i = 0; i < kColumns / 4; ++i) {
        body(Place{slot, row_of_slot(slot), i / 2 * 8 + first_own_column() + i % 2,
                   i / 2 * 8 + i % 2},
             values[slot / 2][i / 2][slot % 2 * 2 + i % 2],
             other.values[slot / 2][i / 2][slot % 2 * 2 + i % 2]);
      }
    }
  }
  template <class Body>
  __device__ void each_pair(const Body& body) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
#pragma unroll
      for (int i = 0; i < kColumns / 8; ++i) {
        body(Place{slot, row_of_slot(slot), i * 8 + first_own_column(), i * 8},
             &values[slot / 2][i][slot % 2 * 2]);
      }
    }
  }
  template <class Tile>
  __device__ void store(const Tile& to) {
    each_pair(
        [&](Place at, const float* pair) { to.set_pair(at, ptx::bf16_pair(pair[0], pair[1])); });
  }
  __device__ uint4 fragment(int down, int across) const {
    const float* left = values[down][2 * across];
    const float* right = values[down][2 * across + 1];
    return {ptx::bf16_pair(left[0], left[1]), ptx::bf16_pair(left[2], left[3]),
            ptx::bf16_pair(right[0], right[1]), ptx::bf16_pair(right[2], right[3])};
  }

  // Adds a b, or a b^T, over kTerms terms. `square_of_b` is (term, column) -> its fragment.
  template <int kTerms, class Left, class Square>
  __device__ void add_squares(const Left& a, const Square& square_of_b) {
#pragma unroll
    for (int term = 0; term < kTerms / kFragment; ++term) {
      uint4 left[kRows / kFragment];
#pragma unroll
      for (int down = 0; down < kRows / kFragment; ++down) left[down] = a.fragment(down, term);
#pragma unroll
      for (int across = 0; across < kColumns / kFragment; ++across) {
        const uint4 right = square_of_b(term, across);
#pragma unroll
        for (int down = 0; down < kRows / kFragment; ++down) {
          ptx::multiply_add(values[down][2 * across], left[down], right.x, right.y);
          ptx::multiply_add(values[down][2 * across + 1], left[down], right.z, right.w);
        }
      }
    }
  }
  // Adds a b. If b is wider than the result, `first_column` selects its part.
  template <class Left, int kTerms, int kWidth>
  __device__ void add_product(const Left& a, SharedTile<kTerms, kWidth>& b, int first_column = 0) {
    const SharedRows<kWidth> rows{b.elements + first_column};  // a multiple of 64
    add_squares<kTerms>(
        a, [&](int term, int across) { return rows.template square<true, true>(term, across); });
  }
  // Adds a b^T.
  template <class Left, int kTerms>
  __device__ void add_dots(const Left& a, SharedTile<kColumns, kTerms>& b) {
    add_squares<kTerms>(a, [&](int term, int across) {
      return b.from_row(0).template square<false, false>(across, term);
    });
  }
};

template <class Memory>
__device__ Memory& shared_memory_as() {
  static_assert(sizeof(Memory) <= kLeastSharedBytes);
  return *reinterpret_cast<Memory*>(ptx::dynamic_shared_memory());
}

template <class Memory>
Grid tile_grid(int64_t blocks) {
  return {.blocks = blocks, .threads = kTileThreads, .shared_bytes = sizeof(Memory)};
}

}  // namespace grappe::cuda

// NOLINTEND(modernize-avoid-c-arrays, misc-use-anonymous-namespace)
