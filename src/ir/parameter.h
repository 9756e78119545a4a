#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/range.h"

namespace grappe {

struct Shape {
  int64_t rows = 0;
  int64_t columns = 0;

  constexpr int64_t size() const { return rows * columns; }
  bool operator==(const Shape&) const = default;
};

enum class Fill : uint8_t { normal, zeros, ones };

// A tensor as checkpoints and Hugging Face folders name it. A vector is one column.
struct NamedTensor {
  std::string name;
  Shape shape;
  bool is_vector = false;
  Fill fill = Fill::normal;
};

// The axis along which tensor parallelism divides a parameter.
enum class Split : uint8_t { none, rows, columns };

// One operand of an op: named tensors stacked by rows, so that query, key and value take a single
// product. Each is split on its own.
struct Parameter {
  std::vector<NamedTensor> parts;
  Split split = Split::none;

  bool decays() const { return !parts.front().is_vector; }

  Box local_box(const NamedTensor& part, int degree, int rank) const {
    Box box{{0, part.shape.rows}, {0, part.shape.columns}};
    if (split == Split::rows) box.rows = split_evenly(part.shape.rows, degree, rank);
    if (split == Split::columns) box.columns = split_evenly(part.shape.columns, degree, rank);
    return box;
  }

  Shape local_shape(int degree, int rank) const {
    Shape shape;
    for (const NamedTensor& part : parts) {
      const Box box = local_box(part, degree, rank);
      shape = {shape.rows + box.rows.size(), box.columns.size()};
    }
    return shape;
  }
};

}  // namespace grappe
