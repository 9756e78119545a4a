// The reference of the ops of LoRA and QLoRA.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/reference/tools.h"
#include "base/nf4.h"

namespace grappe::reference {

inline void compute(const ops::Dequantize& /*op*/, const Matrices& in, Matrices& out) {
  const std::vector<Nf4Block> blocks = in[0].as<Nf4Block>();
  for (int64_t i = 0; i < std::ssize(out[0].values); ++i) {
    const Nf4Block& block = blocks[i / Nf4Block::kValues];
    out[0].values[i] = double{block.scale} * kNf4Levels.at(block.code(i % Nf4Block::kValues));
  }
}

inline Example example(const ops::Dequantize& /*op*/, Draws& draw) {
  const Matrix weight = draw.random(draw.width, 3 * Nf4Block::kValues);
  Matrix blocks{.rows = weight.rows, .columns = 3, .type = DType::nf4};
  blocks.raw.resize(blocks.rows * blocks.columns * sizeof(Nf4Block));
  quantize_nf4(std::vector<float>(weight.values.begin(), weight.values.end()), blocks.raw.data());
  return {ops::Dequantize{}, {blocks}, {unwritten(weight)}};
}

// Calls visit(row, column, row, column) with each element's place in the stack and in the matrix.
template <class Visit>
void for_each_in_blocks(const ops::BlockDiagonal& op, int64_t width, const Visit& visit) {
  int64_t stacked_row = 0;
  int64_t row = 0;
  int64_t column = 0;
  for (const auto [rows, has_block] : op.parts) {
    for (int64_t i = 0; has_block && i < rows * width; ++i)
      visit(stacked_row + i / width, i % width, row + i / width, column + i % width);
    row += rows;
    stacked_row += has_block ? rows : 0;
    column += has_block ? width : 0;
  }
}

inline void compute(const ops::BlockDiagonal& op, const Matrices& in, Matrices& out) {
  sums(out[0]);
  for_each_in_blocks(op, in[0].columns, [&](int64_t i, int64_t j, int64_t row, int64_t column) {
    out[0](row, column) = op.scale * in[0](i, j);
  });
}

inline constexpr ops::BlockDiagonal kQueryAndValue{.parts = {{{40, true}, {20, false}, {21, true}}},
                                                   .scale = 1.5F};

inline Example example(const ops::BlockDiagonal& /*op*/, Draws& draw) {
  return {kQueryAndValue, {draw.random(61, 16)}, {filled(81, 32, draw.type, NAN)}};
}

inline void compute(const ops::BlockDiagonalBackward& op, const Matrices& in, Matrices& out) {
  sums(out[0], op.accumulate);
  for_each_in_blocks(op.forward, out[0].columns,
                     [&](int64_t i, int64_t j, int64_t row, int64_t column) {
                       out[0](i, j) += op.forward.scale * in[0](row, column);
                     });
}

inline Example example(const ops::BlockDiagonalBackward& /*op*/, Draws& draw) {
  return {ops::BlockDiagonalBackward{.forward = kQueryAndValue, .accumulate = true},
          {draw.random(81, 32, DType::f32)},
          {draw.random(61, 16, DType::f32)}};
}

inline void compute(const ops::AddColumns& op, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t column) {
    const int64_t own = column - op.first;
    return out[0](row, column) + (own >= 0 && own < in[0].columns ? in[0](row, own) : 0);
  });
}

inline Example example(const ops::AddColumns& /*op*/, Draws& draw) {
  return {ops::AddColumns{.first = -2}, {draw.random(draw.rows, 5)}, {draw.activation()}};
}

inline void compute(const ops::TakeColumns& op, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t own) {
    const int64_t column = op.first + own;
    return column >= 0 && column < in[0].columns ? in[0](row, column) : 0;
  });
}

inline Example example(const ops::TakeColumns& /*op*/, Draws& draw) {
  return {ops::TakeColumns{.first = static_cast<int32_t>(draw.width - 3)},
          {draw.activation()},
          {filled(draw.rows, 5, draw.type, NAN)}};
}

}  // namespace grappe::reference
