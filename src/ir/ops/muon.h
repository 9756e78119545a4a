// Muon's steps around its matmuls. They work on a stack of whole matrices of one shape, in which a
// tall matrix is transposed.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

// Where a flat run of a shard's elements lies in such a stack. The shard holds the same box of each
// matrix, one after another.
struct StackWindow {
  int64_t rows = 1;  // of a matrix, before any transposition
  int64_t columns = 1;
  int64_t first_row = 0;  // these four give the box
  int64_t first_column = 0;
  int64_t box_rows = 1;
  int64_t box_columns = 1;
  int64_t first = 0;  // the run's first element, counted over the boxes of the stack

  constexpr bool is_tall() const { return rows > columns; }
  // A line is one row of a box. The run's first and last line may be partial.
  constexpr int64_t lines(int64_t size) const {
    return ceil_div(first % box_columns + size, box_columns);
  }
  constexpr Range elements_of(int64_t line, int64_t size) const {
    return Range{line, line + 1}
        .scaled(box_columns)
        .shifted(-(first % box_columns))
        .intersect({0, size});
  }
  constexpr int64_t index_in_stack(int64_t element) const {
    const int64_t line = (first + element) / box_columns;
    const int64_t row = first_row + line % box_rows;
    const int64_t column = first_column + (first + element) % box_columns;
    return line / box_rows * rows * columns +
           (is_tall() ? column * rows + row : row * columns + column);
  }
  // Between the neighbours of a line, in the stack.
  constexpr int64_t stride() const { return is_tall() ? rows : 1; }

  auto operator<=>(const StackWindow&) const = default;
};

// Writes the Nesterov look-ahead into the stack, and leaves the momentum as it is. It clips by the
// totals, since the host learns the gradient norm only at the commit point.
struct MuonLookahead {
  static constexpr std::string_view kName = "muon_lookahead";
  static constexpr OpRole kRole = OpRole::kernel;

  StackWindow window{};
  float momentum = 0;
  double clip_norm = 0;

  static void declare(Signature& s) {
    const TensorType gradient = s.input("gradient", {.type = kGradientTypes});
    s.input("momentum", {.elements = gradient.size(), .type = DType::f32});
    s.input("totals", {.type = DType::i64});
    s.output("stack");
  }
  static Cost cost(const OperandTypes& operands) {
    return {.bytes = operands.inputs[0].bytes() + 2 * operands.inputs[1].bytes()};
  }
  auto operator<=>(const MuonLookahead&) const = default;
};

// Divides each matrix by its Frobenius norm. It also gives the offsets for grouped matmuls.
struct NormalizeMatrices {
  static constexpr std::string_view kName = "normalize_matrices";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr float kLeastNorm = 1e-7F;

  int32_t matrices = 1;

  void declare(Signature& s) const {
    const TensorType stack = s.input("stack");
    s.output("normalized", like(stack));
    s.output("squares of each row", {.rows = stack.rows, .columns = 1, .type = DType::f32});
    s.output("offsets", {.elements = matrices + 1, .type = DType::i32});
  }
  static Cost cost(const OperandTypes& operands) {
    return {.bytes = 3 * operands.inputs[0].bytes()};
  }
  auto operator<=>(const NormalizeMatrices&) const = default;
};

// For a stack of Gram matrices G and of their squares: a I + b G + c G^2.
struct NewtonSchulzFactor {
  static constexpr std::string_view kName = "newton_schulz_factor";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr float kA = 3.4445F;
  static constexpr float kB = -4.775F;
  static constexpr float kC = 2.0315F;

  static void declare(Signature& s) {
    const TensorType gram = s.input("gram");
    s.input("its square", like(gram));
    s.output("factor", like(gram));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const NewtonSchulzFactor&) const = default;
};

// Copies a shard's elements out of the stack.
struct TakeFromStack {
  static constexpr std::string_view kName = "take_from_stack";
  static constexpr OpRole kRole = OpRole::kernel;

  StackWindow window{};

  static void declare(Signature& s) { s.output("elements", {.type = s.input("stack").type}); }
  static Cost cost(const OperandTypes& operands) {
    return {.bytes = 2 * operands.outputs[0].bytes()};
  }
  auto operator<=>(const TakeFromStack&) const = default;
};

// Advances the momentum, decays the weights, and moves them along the orthogonalized direction.
struct MuonUpdate {
  static constexpr std::string_view kName = "muon_update";
  static constexpr OpRole kRole = OpRole::kernel;

  float momentum = 0;
  float lr_scale = 1;

  static void declare(Signature& s) {
    const int64_t size = s.input("gradient", {.type = kGradientTypes}).size();
    s.input("direction", {.elements = size});
    s.scalars_input();
    s.output("master weights", {.elements = size, .type = DType::f32});
    s.output("momentum", {.elements = size, .type = DType::f32});
    if (s.has_more_outputs()) s.output("bf16 weights", {.elements = size, .type = DType::bf16});
  }
  static Cost cost(const OperandTypes& operands) {
    return {.bytes = operands.bytes() + 2 * operands.outputs[0].bytes()};
  }
  auto operator<=>(const MuonUpdate&) const = default;
};

}  // namespace grappe::ops
