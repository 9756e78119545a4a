// What the files in ops/ are written with. Each gives its ops two functions: compute(), the fp64
// loop, and example(), operands for the self-test. An op that lacks either does not compile.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "backend/reference/reference.h"

namespace grappe::reference {

// An output that is summed into: it starts from zero, unless the op accumulates.
inline Matrix& sums(Matrix& output, bool accumulates = false) {
  if (!accumulates) std::ranges::fill(output.values, 0);
  return output;
}

template <class Value>
void set_each(Matrix& output, const Value& value) {
  for (int64_t i = 0; i < std::ssize(output.values); ++i)
    output.values[i] = value(i / output.columns, i % output.columns);
}

template <class Change>
void change_totals(Matrix& matrix, const Change& change) {
  std::vector<StepTotals> totals = matrix.as<StepTotals>();
  change(totals.at(0));
  matrix = Matrix::of(totals, DType::i64);
}

template <class Integer>
Matrix integers(const std::vector<Integer>& values, int64_t columns) {
  Matrix matrix = Matrix::of(values, sizeof(Integer) == 4 ? DType::i32 : DType::i64);
  matrix.rows /= columns;
  matrix.columns = columns;
  return matrix;
}

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Makes the operands of examples.
class Draws {
 public:
  static constexpr Heads kHeads{.query = 2, .key_value = 1, .size = 32};

  Draws(DType of_type, int scale)
      : type(of_type), length(16 * scale), rows(int64_t{2} * length), width(int64_t{40} * scale) {}

  Matrix random(int64_t row_count, int64_t columns, DType of_type) {
    return normal(row_count, columns, of_type, 1, ++seed_);
  }
  Matrix random(int64_t row_count, int64_t columns) { return random(row_count, columns, type); }
  Matrix activation() { return random(rows, width); }
  // One for each row, below `width`.
  Matrix ids() const {
    std::vector<int32_t> values(rows);
    for (int64_t i = 0; i < rows; ++i) values[i] = static_cast<int32_t>(i * i % width);
    return Matrix::of(values, DType::i32);
  }

  const DType type;
  const int32_t length;  // of a sequence
  const int64_t rows;
  const int64_t width;

 private:
  uint64_t seed_ = 0;
};

}  // namespace grappe::reference
