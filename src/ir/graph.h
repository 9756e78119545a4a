#pragma once

#include <array>
#include <vector>

#include "base/dtype.h"
#include "ir/ops.h"
#include "ir/parameter.h"

namespace grappe {

// The regions of a worker's device memory.
enum class Storage : uint8_t {
  arena,    // all that lives within one run of a program
  weights,  // in the activations' type
  master,   // fp32 weights, where the activations' type is narrower
  first_moment,
  second_moment,
  outer_weights,  // the weights at the last meeting of replicas that train apart
  outer_momentum,
  tokens,
  targets,
  positions,  // of each token within its document, where documents are isolated
  scalars,
  totals,
  rope_table,
  kv_cache,
  logits,
};
constexpr int kStorageCount = static_cast<int>(Storage::logits) + 1;
// These have a value for each token of a rank's part of the batch.
inline constexpr std::array kBatchStorages = {Storage::tokens, Storage::targets,
                                              Storage::positions};

using ValueId = int32_t;
constexpr ValueId kNoValue = -1;

struct Value {
  Shape shape;
  DType type = DType::f32;
  Storage storage = Storage::arena;
  // In Storage::weights the value is this parameter; in the arena, a part of its gradient.
  int32_t parameter = -1;
};

enum class Phase : uint8_t { forward, backward, weight };

struct Op {
  OpKind kind;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes{};
  int32_t block = 0;
  Phase phase = Phase::forward;
};

// The work of one micro-batch, in an order that can run. Block 0 is the embedding and the last
// block is the head; one value passes from each block to the next.
struct Graph {
  std::vector<Parameter> parameters;
  std::vector<Value> values;
  std::vector<Op> ops;
  int32_t blocks = 0;
  int64_t cache_positions = 0;

  ValueId add_value(const Value& value);
  // Appends a forward op, checks its inputs and makes its outputs. Returns the first of those.
  ValueId apply(OpKind kind, std::vector<ValueId> inputs, const Attributes& attributes,
                int32_t block);

  std::vector<NamedTensor> named_tensors() const;
  int64_t parameter_count() const;
  // Floating-point operations of the op's matrix products.
  double flops(const Op& op) const;
};

}  // namespace grappe
