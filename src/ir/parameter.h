// A model's parameters, under the names that checkpoints and Hugging Face folders give them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/range.h"
#include "ir/mesh_axes.h"
#include "ir/tensor_type.h"

namespace grappe {

// `uniform` lies within 1 / sqrt(columns), as in PyTorch's linear layers. `log_rate` is the log of
// a uniform value from 0.01 to 16, as for the decay rates of linear attention.
enum class Fill : uint8_t { normal, uniform, log_rate, zeros, ones };

// A vector is one column.
struct NamedTensor {
  std::string name;
  Shape shape;
  bool is_vector = false;
  Fill fill = Fill::normal;
  // Above 0, the rows are those of this many experts, one after another. Each expert's rows hold
  // `projections` matrices, such as gate and up, which tensor parallelism splits each on its own.
  int32_t experts = 0;
  int32_t projections = 1;
  // For a tensor that is itself fused, such as a qkv_proj: the rows of each of its sections, which
  // tensor parallelism splits each on its own.
  std::vector<int64_t> sections{};
  bool is_convolution = false;  // files hold it as [channels, 1, taps]
};

// A rank's place among those that divide the parameters.
struct WeightSplit {
  int tensor_degree = 1;
  int tensor_rank = 0;
  int expert_degree = 1;
  int expert_rank = 0;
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
  // A router is neither adapted nor quantized. Its bias stays in fp32, and is trained by the load.
  enum class Use : uint8_t { ordinary, router, routing_bias };

  std::vector<NamedTensor> parts;
  Placement split = Placement::replicated;  // along the tensor axis
  int32_t group = 0;                        // the index of its ParameterGroup
  Use use = Use::ordinary;

  bool decays() const { return !parts.front().is_vector; }
  bool is_of_experts() const { return parts.front().experts > 0; }

  // The rectangles of a part that a rank holds, in the order in which it stores them.
  std::vector<Box> local_boxes(const NamedTensor& part, const WeightSplit& at) const;
  Shape local_shape(const WeightSplit& at = {}) const;
};

}  // namespace grappe
