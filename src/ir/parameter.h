// A model's parameters, under the names that checkpoints and Hugging Face folders give them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/range.h"
#include "ir/mesh_axes.h"
#include "ir/tensor_type.h"

namespace grappe {

// `uniform` lies within 1 / sqrt(columns), as in PyTorch's linear layers.
enum class Fill : uint8_t { normal, uniform, zeros, ones };

// A vector is one column.
struct NamedTensor {
  std::string name;
  Shape shape;
  bool is_vector = false;
  Fill fill = Fill::normal;
};

// A rectangle of a named tensor, stored densely from an element offset.
struct TensorSlice {
  std::string name;
  Box box;
  int64_t offset = 0;
};

// One operand of an op: named tensors stacked by rows, so that query, key and value take a single
// matmul. Tensor parallelism splits each on its own.
struct Parameter {
  std::vector<NamedTensor> parts;
  Placement split = Placement::replicated;  // along the tensor axis
  int32_t group = 0;                        // the index of its ParameterGroup

  bool decays() const { return !parts.front().is_vector; }

  Box local_box(const NamedTensor& part, int degree, int rank) const {
    Box box{{0, part.shape.rows}, {0, part.shape.columns}};
    if (split == Placement::rows) box.rows = split_evenly(part.shape.rows, degree, rank);
    if (split == Placement::columns) box.columns = split_evenly(part.shape.columns, degree, rank);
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
