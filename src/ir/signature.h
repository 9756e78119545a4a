// How an op declares its operands. One declaration names them, infers the outputs' shapes when a
// graph is built, and checks them when the IR is verified.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/tensor_type.h"

namespace grappe {

class DTypeSet {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr DTypeSet(DType type) : bits_(1U << static_cast<unsigned>(type)) {}

  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }
  constexpr bool contains(DType type) const { return (bits_ & DTypeSet(type).bits_) != 0; }
  // The one type in the set, or nullopt if there are several.
  std::optional<DType> only() const;

 private:
  unsigned bits_;
};

inline constexpr DTypeSet kFloatTypes = DTypeSet(DType::f32) | DType::bf16;
// Exact mode sums gradients in fixed point.
inline constexpr DTypeSet kGradientTypes = DTypeSet(DType::f32) | DType::i64;
inline constexpr DTypeSet kAnyType =
    kFloatTypes | DType::i32 | DType::i64 | DType::u8 | DType::e5m2 | DType::ue6m2 | DType::nf4;

// What an operand must be. What is not given may be anything.
struct OperandPattern {
  std::optional<int64_t> rows{};
  std::optional<int64_t> columns{};
  std::optional<int64_t> elements{};  // for an operand that is read as a flat array
  DTypeSet type = kFloatTypes;
};

constexpr OperandPattern like(const TensorType& other) {
  return {.rows = other.rows, .columns = other.columns, .type = other.type};
}

// An op calls input() and output() once for each operand, in their order. Each throws on a
// mismatch, and returns the operand's type.
class Signature {
 public:
  enum class Mode : uint8_t { check, infer_outputs };

  Signature(std::string_view op_name, OperandTypes& operands, Mode mode)
      : op_name_(op_name), operands_(operands), mode_(mode) {}

  TensorType input(std::string_view name, const OperandPattern& pattern = {});
  TensorType output(std::string_view name, const OperandPattern& pattern = {});
  // For optional operands, which come last.
  bool has_more_inputs() const { return inputs_ < operands_.inputs.size(); }
  bool has_more_outputs() const { return outputs_ < operands_.outputs.size(); }
  void require(bool condition, std::string_view what) const;

  // An id or a position for each token.
  TensorType token_input(std::string_view name, std::optional<int64_t> tokens = {});
  void scalars_input();
  void totals_output();

 private:
  void check(std::string_view name, const TensorType& actual, const OperandPattern& pattern) const;

  std::string_view op_name_;
  OperandTypes& operands_;
  Mode mode_;
  size_t inputs_ = 0;
  size_t outputs_ = 0;
};

}  // namespace grappe
