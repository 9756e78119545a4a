// What the definition of an op consists of. Each file in ops/ defines one op, with the ops of its
// gradient, and op.h lists them all. ops/swiglu.h is a short example.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/range.h"
#include "ir/mesh_axes.h"
#include "ir/signature.h"

namespace grappe {

class Op;
using ValueId = int32_t;
constexpr ValueId kNoValue = -1;

// Decides which parts an op must have: see the concept OpDefinition.
enum class OpRole : uint8_t {
  layer,       // models use it: it has kernels, a backward rule and a sharding rule
  inference,   // the same without a backward rule, for graphs that are never trained
  kernel,      // only passes emit it, once the graph is sharded and differentiated
  composite,   // like a layer, but a pass expands it into other ops, so it has no kernels
  collective,  // a Communicator runs it, over the op's `group`
  control,     // the executor itself acts on it
};

// What the planner and the traces know of an op.
struct Cost {
  double flops = 0;           // of matmuls, as MFU counts them
  double repeated_flops = 0;  // extra flops for what the op recomputes
  int64_t bytes = 0;          // minimum memory traffic; for a collective, the whole operand
  bool is_attention = false;  // the cost model has a separate rate for attention
};

// The cost of an op that reads or writes each operand once.
inline Cost streaming_cost(const OperandTypes& operands, bool accumulates = false) {
  return {.bytes = operands.bytes() + (accumulates ? operands.outputs.back().bytes() : 0)};
}

// What a backward rule works with. Inputs and outputs are those of the forward op, by index.
class BackwardContext {
 public:
  virtual ~BackwardContext() = default;

  virtual ValueId input(int index) const = 0;
  virtual ValueId output(int index) const = 0;
  // The gradient of the loss with respect to that output, or kNoValue if it does not depend on it.
  virtual ValueId gradient(int output_index = 0) const = 0;
  // False for a frozen parameter, and for a value that depends on no trained one.
  virtual bool needs_gradient(int input_index) const = 0;

  // Appends an op whose outputs are the gradients of the inputs `targets`, unless none needs one.
  template <class Definition>
  void emit(const Definition& op, std::vector<ValueId> inputs, const std::vector<int>& targets);
  // Uses an existing value as a gradient of that input.
  virtual void pass_on(ValueId gradient, int input_index) = 0;
  // Takes the gradient that the input has accumulated so far, for an op that adds it in itself.
  virtual ValueId take_partial_gradient(int input_index) = 0;
  // Replaces the forward op by one that also gives the gradients of `targets`, as further outputs.
  template <class Definition>
  void fuse_into_forward(const Definition& op, const std::vector<int>& targets);

 private:
  virtual void emit_op(const Op& op, std::vector<ValueId> inputs,
                       const std::vector<int>& targets) = 0;
  virtual void replace_forward(const Op& op, const std::vector<int>& targets) = 0;
};

// How an op's activations must be placed along the tensor axis, and how its results then are.
struct ShardingRule {
  std::optional<Placement> inputs;  // if unset, they stay as they are
  Placement outputs;
  std::optional<int> replicated_input{};  // an exception to `inputs`

  std::optional<Placement> of_input(int index) const {
    return index == replicated_input ? Placement::replicated : inputs;
  }
};

// What a sharding rule works with. The rule also turns the op's attributes into one rank's.
struct ShardingContext {
  int degree = 1;
  int rank = 0;
  TensorTypes global_inputs{};
  std::vector<Placement> placements{};  // of the inputs, before any redistribution
  bool has_whole_heads = true;

  Heads local_heads(Heads heads) {
    has_whole_heads = has_whole_heads && heads.key_value % degree == 0;
    return {
        .query = heads.query / degree, .key_value = heads.key_value / degree, .size = heads.size};
  }
  // The first row of this rank's part of an input that is split by rows.
  int32_t first_row(int input_index) const {
    return static_cast<int32_t>(split_evenly(global_inputs[input_index].rows, degree, rank).begin);
  }
};

template <class T>
concept HasBackwardRule = requires(const T op, BackwardContext& pass) { op.backward(pass); };

template <class T>
concept HasShardingRule = requires(T op, ShardingContext& context) {
  { op.shard(context) } -> std::same_as<ShardingRule>;
};

template <class T>
concept HasKernels =
    T::kRole == OpRole::layer || T::kRole == OpRole::inference || T::kRole == OpRole::kernel;

// An op's attributes are its members, and comparing them is the key of every cache of kernels. It
// may also have:
//   kOverwritableInput  the input whose memory its first output may take; kernels work either way
//   kIsCheap            the backward pass may compute it again rather than keep its output
//   accumulate          it adds to its result, or to its outputs that are gradients of parameters
//   kIsAuxiliaryLoss    it is differentiated although nothing reads its outputs
//   groups              the ExpertGroups of an op over rows that are sorted by expert
//   deterministic       it gives the same bits each time, even where that is slower
template <class T>
concept OpDefinition =
    std::totally_ordered<T> &&
    requires(const T op, Signature& signature, const OperandTypes& operands) {
      { T::kName } -> std::convertible_to<std::string_view>;
      op.declare(signature);
      { op.cost(operands) } -> std::same_as<Cost>;
    } && (HasBackwardRule<T> || (T::kRole != OpRole::layer && T::kRole != OpRole::composite)) &&
    (HasShardingRule<T> || T::kRole == OpRole::kernel || T::kRole == OpRole::collective ||
     T::kRole == OpRole::control);

}  // namespace grappe
