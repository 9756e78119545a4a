// Expert parallelism picks a run of whole experts, and tensor parallelism a part of each matrix.
#include "ir/parameter.h"

namespace grappe {
namespace {

// A rank holds `box` of each matrix in `matrices`, which have `rows` rows each.
struct Holding {
  Range matrices;
  int64_t rows;
  Box box;
};

Holding holding_of(const NamedTensor& part, Placement split, const WeightSplit& at) {
  Holding held{.matrices = {0, 1}, .rows = part.shape.rows, .box = {}};
  if (part.experts > 0) {
    held.matrices =
        split_evenly(part.experts, at.expert_degree, at.expert_rank).scaled(part.projections);
    held.rows /= int64_t{part.experts} * part.projections;
  }
  held.box = {{0, held.rows}, {0, part.shape.columns}};
  if (split == Placement::rows)
    held.box.rows = split_evenly(held.rows, at.tensor_degree, at.tensor_rank);
  if (split == Placement::columns)
    held.box.columns = split_evenly(part.shape.columns, at.tensor_degree, at.tensor_rank);
  return held;
}

std::vector<Box> boxes_of_sections(const NamedTensor& part, const WeightSplit& at) {
  std::vector<Box> boxes;
  for (int64_t first = 0; const int64_t rows : part.sections) {
    boxes.push_back({split_evenly(rows, at.tensor_degree, at.tensor_rank).shifted(first),
                     {0, part.shape.columns}});
    first += rows;
  }
  return boxes;
}

}  // namespace

std::vector<Box> Parameter::local_boxes(const NamedTensor& part, const WeightSplit& at) const {
  const auto [matrices, rows, box] = holding_of(part, split, at);
  if (box.rows.size() < rows && !part.sections.empty()) return boxes_of_sections(part, at);
  if (box.rows.size() == rows) return {{matrices.scaled(rows), box.columns}};
  std::vector<Box> boxes;
  for (int64_t matrix = matrices.begin; matrix < matrices.end; ++matrix)
    boxes.push_back({box.rows.shifted(matrix * rows), box.columns});
  return boxes;
}

Shape Parameter::local_shape(const WeightSplit& at) const {
  Shape shape;
  for (const NamedTensor& part : parts) {
    const Holding held = holding_of(part, split, at);
    shape.columns = held.box.columns.size();
    if (part.sections.empty()) {
      shape.rows += held.matrices.size() * held.box.rows.size();
    } else {
      for (const Box& box : local_boxes(part, at)) shape.rows += box.rows.size();
    }
  }
  return shape;
}

}  // namespace grappe
