// The shapes and types of operands. Every operand is a dense row-major matrix, and a row of an
// activation is one token.
#pragma once

#include <array>
#include <cmath>
#include <compare>
#include <cstdint>

#include "base/dtype.h"

namespace grappe {

struct Shape {
  int64_t rows = 0;
  int64_t columns = 0;

  constexpr int64_t size() const { return rows * columns; }
  bool operator==(const Shape&) const = default;
};

struct TensorType {
  int64_t rows = 0;
  int64_t columns = 0;
  DType type = DType::f32;

  constexpr int64_t size() const { return rows * columns; }
  constexpr int64_t bytes() const { return size() * size_of(type); }
  auto operator<=>(const TensorType&) const = default;
};

// The types of one op's inputs or outputs. The planner makes millions, so they do not allocate.
class TensorTypes {
 public:
  void push_back(const TensorType& type) { items_.at(count_++) = type; }

  size_t size() const { return count_; }
  const TensorType& operator[](size_t index) const { return items_[index]; }
  const TensorType& back() const { return items_[count_ - 1]; }
  const TensorType* begin() const { return items_.data(); }
  const TensorType* end() const { return items_.data() + count_; }
  auto operator<=>(const TensorTypes&) const = default;

 private:
  std::array<TensorType, 6> items_{};
  size_t count_ = 0;
};

struct OperandTypes {
  TensorTypes inputs{};
  TensorTypes outputs{};

  int64_t bytes() const {
    int64_t sum = 0;
    for (const TensorType& input : inputs) sum += input.bytes();
    for (const TensorType& output : outputs) sum += output.bytes();
    return sum;
  }
  auto operator<=>(const OperandTypes&) const = default;
};

// The heads of attention. A row of `qkv` holds a token's query heads, then its key heads, then its
// value heads.
struct Heads {
  int32_t query = 0;
  int32_t key_value = 0;
  int32_t size = 0;

  constexpr int64_t query_columns() const { return int64_t{query} * size; }
  constexpr int64_t key_columns() const { return int64_t{key_value} * size; }
  constexpr int64_t qkv_columns() const { return query_columns() + 2 * key_columns(); }
  constexpr int32_t group() const { return query / key_value; }
  // What most models multiply their attention scores by.
  float usual_softmax_scale() const { return 1 / std::sqrt(static_cast<float>(size)); }
  auto operator<=>(const Heads&) const = default;
};

}  // namespace grappe
