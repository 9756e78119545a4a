// The fp64 matrices that the reference computes with, and their comparison with a device's results.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "ir/step_values.h"

namespace grappe::reference {

// A matrix in fp64. `type` is the type in which a device stores it.
struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  DType type = DType::f32;
  std::vector<double> values{};
  std::vector<std::byte> raw{};  // replaces `values` for types that are not floating-point

  double& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }
  double operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }
  bool is_float() const { return type == DType::f32 || type == DType::bf16; }

  template <class T>
  static Matrix of(const std::vector<T>& items, DType type) {
    const auto bytes = std::as_bytes(std::span(items));
    return {.rows = std::ssize(bytes) / size_of(type),
            .columns = 1,
            .type = type,
            .raw = {bytes.begin(), bytes.end()}};
  }
  template <class T>
  std::vector<T> as() const {
    std::vector<T> items(raw.size() / sizeof(T));
    std::ranges::copy(raw, std::as_writable_bytes(std::span(items)).begin());
    return items;
  }

  // The bytes as a device stores them.
  std::vector<std::byte> encode() const;
  // The inverse of encode(). It also keeps the bytes in `raw`.
  void decode(std::vector<std::byte> bytes);
};

Matrix filled(int64_t rows, int64_t columns, DType type, double value);
// All NaN, for an output of which a kernel must write every element.
Matrix unwritten(const Matrix& like);
// Normally distributed values, rounded so that `type` holds them exactly.
Matrix normal(int64_t rows, int64_t columns, DType type, double deviation, uint64_t seed);
Matrix scalars(const StepScalars& values);
Matrix zero_totals();

// The relative tolerance of a type, which allows for a few rounding errors.
constexpr double rounding_of(DType type) { return type == DType::bf16 ? 5e-3 : 1e-5; }

// Describes the first element that is off by more than `slack` times the tolerance of its type.
// Empty if there is none.
std::string difference(const Matrix& actual, const Matrix& expected, double slack = 1);

}  // namespace grappe::reference
