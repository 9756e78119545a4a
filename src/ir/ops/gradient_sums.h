// The ops that clear gradients, sum them exactly, and measure them.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct Zero {
  static constexpr std::string_view kName = "zero";
  static constexpr OpRole kRole = OpRole::kernel;

  static void declare(Signature& s) { s.output("x", {.type = kAnyType}); }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const Zero&) const = default;
};

// For exact mode, whose integer sums are the same in any order. A value that is out of range counts
// as invalid in the totals.
struct ToFixedPoint {
  static constexpr std::string_view kName = "to_fixed";
  static constexpr OpRole kRole = OpRole::kernel;

  bool accumulate = false;

  static void declare(Signature& s) {
    const TensorType gradient = s.input("gradient", {.type = DType::f32});
    s.scalars_input();
    s.output("fixed-point gradient", {.elements = gradient.size(), .type = DType::i64});
    s.totals_output();
  }
  Cost cost(const OperandTypes& operands) const { return streaming_cost(operands, accumulate); }
  auto operator<=>(const ToFixedPoint&) const = default;
};

// Adds to the squared gradient norm in the totals.
struct SumSquares {
  static constexpr std::string_view kName = "sum_squares";
  static constexpr OpRole kRole = OpRole::kernel;

  static void declare(Signature& s) {
    s.input("gradient", {.type = kGradientTypes});
    s.totals_output();
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const SumSquares&) const = default;
};

}  // namespace grappe::ops
