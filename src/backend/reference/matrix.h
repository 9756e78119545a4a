#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "ir/step_values.h"

namespace grappe::reference {

// A matrix in fp64, with the type in which a device gets it.
struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  DType type = DType::f32;
  std::vector<double> values{};
  std::vector<std::byte> raw{};  // for other than floating-point types, in place of `values`

  double& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }
  double operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }
  bool is_float() const { return type == DType::f32 || type == DType::bf16; }

  template <class T>
  static Matrix of(const std::vector<T>& items, DType type) {
    const auto bytes = std::as_bytes(std::span(items));
    return {std::ssize(bytes) / size_of(type), 1, type, {}, {bytes.begin(), bytes.end()}};
  }
  template <class T>
  std::vector<T> as() const {
    std::vector<T> items(raw.size() / sizeof(T));
    std::ranges::copy(raw, std::as_writable_bytes(std::span(items)).begin());
    return items;
  }

  // As a device holds it.
  std::vector<std::byte> encode() const;
  // Keeps the bytes too.
  void decode(std::vector<std::byte> bytes);
};

Matrix filled(int64_t rows, int64_t columns, DType type, double value);
// For an output that must be written whole.
Matrix unwritten(const Matrix& like);
// Exact in the type.
Matrix normal(int64_t rows, int64_t columns, DType type, double deviation, uint64_t seed);
Matrix scalars(const StepScalars& values);
Matrix zero_totals();

// A few roundings, relative to a value.
constexpr double rounding_of(DType type) { return type == DType::bf16 ? 5e-3 : 1e-5; }

// Where `actual` is beyond the rounding of its type, times `slack`; empty where it is not.
std::string difference(const Matrix& actual, const Matrix& expected, double slack = 1);

}  // namespace grappe::reference
