// Lays LoRA's B matrices of stacked projections, such as query, key and value, along the diagonal
// of one scaled matrix. A single matmul then serves them all.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct BlockDiagonalBackward;

struct BlockDiagonal {
  static constexpr std::string_view kName = "block_diagonal";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr bool kIsCheap = true;
  using Backward = BlockDiagonalBackward;

  // Rows of the result. They are all zero for a projection that has no adapter.
  struct Part {
    int32_t rows = 0;
    bool has_block = false;
    auto operator<=>(const Part&) const = default;
  };
  // Where a row of the result comes from. `block` is -1 if it is all zero.
  struct Source {
    int64_t row = 0;
    int64_t block = 0;
  };

  std::array<Part, 3> parts{};
  float scale = 1;

  constexpr Source source_of(int64_t row) const {
    Source source{.row = row, .block = 0};
    for (const Part& part : parts) {
      if (row < part.rows) return {.row = source.row, .block = part.has_block ? source.block : -1};
      row -= part.rows;
      source.row -= part.has_block ? 0 : part.rows;
      source.block += part.has_block ? 1 : 0;
    }
    return {.row = 0, .block = -1};
  }
  // `blocks` counts those that lie side by side.
  struct Extents {
    int64_t rows = 0;
    int64_t stacked_rows = 0;
    int64_t blocks = 0;
  };
  Extents extents() const {
    Extents all;
    for (const Part& part : parts) {
      all.rows += part.rows;
      all.stacked_rows += part.has_block ? part.rows : 0;
      all.blocks += part.has_block ? 1 : 0;
    }
    return all;
  }

  void declare(Signature& s) const {
    const Extents all = extents();
    const TensorType stacked = s.input("stacked blocks", {.rows = all.stacked_rows});
    s.output("matrix",
             {.rows = all.rows, .columns = all.blocks * stacked.columns, .type = stacked.type});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& context) {
    const Placement placement = context.placements[0];
    if (placement == Placement::rows) {
      for (Part& part : parts)
        part.rows =
            static_cast<int32_t>(split_evenly(part.rows, context.degree, context.rank).size());
    }
    return {.inputs = placement, .outputs = placement};
  }
  void backward(BackwardContext& pass) const;
  auto operator<=>(const BlockDiagonal&) const = default;
};

struct BlockDiagonalBackward {
  static constexpr std::string_view kName = "block_diagonal_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  BlockDiagonal forward{};
  bool accumulate = false;

  void declare(Signature& s) const {
    const BlockDiagonal::Extents all = forward.extents();
    const TensorType matrix = s.input("dmatrix", {.rows = all.rows, .type = DType::f32});
    s.require(all.blocks > 0, "it has no block");
    s.output("dblocks", {.rows = all.stacked_rows,
                         .columns = matrix.columns / std::max<int64_t>(all.blocks, 1),
                         .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const { return streaming_cost(operands, accumulate); }
  auto operator<=>(const BlockDiagonalBackward&) const = default;
};

inline void BlockDiagonal::backward(BackwardContext& pass) const {
  pass.emit(BlockDiagonalBackward{.forward = *this}, {pass.gradient()}, {0});
}

}  // namespace grappe::ops
