// A view of a rectangle of an operand, for the CPU's matmuls.
#pragma once

#include <utility>

#include "backend/device.h"
#include "base/range.h"

namespace grappe::cpu {

// `rows` and `columns` are as stored: the constructor swaps the ranges of a transposed operand.
struct Block {
  Block() = default;
  Block(const Operand& matrix, Range row_range, Range column_range, bool transposed = false)
      : type(matrix.type), stride(matrix.columns) {
    if (transposed) std::swap(row_range, column_range);
    data = matrix.data + (row_range.begin * stride + column_range.begin) * size_of(type);
    rows = row_range.size();
    columns = column_range.size();
  }

  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data) + index * stride;
  }

  DType type = DType::f32;
  int64_t stride = 0;
  std::byte* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
};

}  // namespace grappe::cpu
