// The graph IR: the work of one micro-batch, as ops over values that are each written once.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/op.h"
#include "ir/parameter.h"
#include "ir/region.h"

namespace grappe {

struct Value {
  Shape shape;
  DType type = DType::f32;
  Region region = kArena;
  // In a weights region, the value is this parameter. In the arena, it is a part of its gradient.
  int32_t parameter = -1;
  Placements placements{};
  bool is_derived_weight = false;  // it is computed from weights alone, or is the gradient of such
  // Outside the arena, a value may be only some rows of its region, or of a micro-batch's column.
  int64_t first_row = 0;

  TensorType tensor_type() const {
    return {.rows = shape.rows, .columns = shape.columns, .type = type};
  }
  bool is_activation() const { return region.is_arena() && parameter < 0; }
  bool has_tokens() const { return is_activation() && !is_derived_weight; }
};

// The weight phase computes the parameter gradients that the backward pass need not wait for.
enum class Phase : uint8_t { forward, backward, weight };

struct Node {
  Op op;
  std::vector<ValueId> inputs{};
  std::vector<ValueId> outputs{};
  int32_t block = 0;
  Phase phase = Phase::forward;
  // For the nodes from the sort of the tokens to the sum of the experts' results: which chunk of
  // the tokens they work on.
  std::optional<int32_t> expert_chunk{};
  bool is_recomputed = false;  // on every layout, since its outputs are too large to keep
};

// Computes the fp32 contents of a Region::Kind::constant, once, on the host.
using Constant = std::function<std::vector<float>()>;

// The nodes are in an order that can run. Block 0 is the embedding and the last block is the head;
// the residual stream passes from each block to the next.
struct Graph {
  std::vector<Parameter> parameters{};
  std::vector<Constant> constants{};
  std::vector<Value> values{};
  std::vector<Node> nodes{};
  int32_t blocks = 0;
  int64_t tokens = 0;    // of the whole micro-batch
  Shape expert_loads{};  // of the region of that name
  Mesh mesh{};           // that the shapes are sharded over; all ones for the unsharded model

  ValueId add_value(const Value& value);
  // Returns the value that stands for the parameter.
  ValueId add_parameter(Parameter parameter, DType type);
  // Appends a forward node, checks its inputs and makes its outputs.
  Node& append(const Op& op, std::vector<ValueId> inputs, int32_t block);

  // The same, in the block and with the marks of another node.
  Node& append_like(const Node& other, const Op& op, std::vector<ValueId> inputs);
  // For a pass that builds the graph anew. It has no values either.
  Graph without_nodes() const;

  TensorTypes types_of(std::span<const ValueId> ids) const;
  OperandTypes operand_types(const Node& node) const;
  // Floating-point operations of the node's matmuls.
  double flops(const Node& node) const;

  std::vector<NamedTensor> named_tensors() const;
  int64_t parameter_count() const;
};

}  // namespace grappe
