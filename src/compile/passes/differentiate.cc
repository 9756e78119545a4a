#include <utility>

#include "base/error.h"
#include "compile/passes/graph_passes.h"

namespace grappe {
namespace {

class Differentiator {
 public:
  explicit Differentiator(Graph& graph)
      : graph_(graph), gradient_of_(graph.values.size(), kNoValue) {}

  void run() {
    // The head gives its gradients as it goes, since its logits are never kept.
    Op& head = graph_.ops.back();
    if (head.kind != OpKind::head_loss) fail("only a graph that ends in a loss has a gradient");
    head.outputs = {gradient_like(head.inputs[0]), gradient_like(head.inputs[1])};
    gradient_of_[head.inputs[0]] = head.outputs[0];

    const std::vector<Op> forward(graph_.ops.rbegin() + 1, graph_.ops.rend());
    for (const Op& op : forward) reverse(op);
  }

 private:
  ValueId gradient_like(ValueId id) {
    const Value value = graph_.values[id];
    const DType type = value.parameter >= 0 ? DType::f32 : value.type;
    return graph_.add_value({value.shape, type, Storage::arena, value.parameter});
  }

  // Appends an op whose outputs are the gradients of `targets`.
  void emit(const Op& origin, OpKind kind, std::vector<ValueId> inputs,
            const std::vector<ValueId>& targets) {
    if (origin.attributes.masks_documents) inputs.push_back(origin.inputs.back());
    const bool for_activation = graph_.values[targets[0]].parameter < 0;
    Op op{kind,         std::move(inputs),
          {},           origin.attributes,
          origin.block, for_activation ? Phase::backward : Phase::weight};
    for (const ValueId target : targets) op.outputs.push_back(gradient_like(target));
    graph_.ops.push_back(op);
    if (for_activation) contribute(origin, targets[0], op.outputs[0]);
  }

  void contribute(const Op& origin, ValueId target, ValueId gradient) {
    const ValueId earlier = std::exchange(gradient_of_[target], gradient);
    if (earlier == kNoValue) return;
    gradient_of_[target] = gradient_like(target);
    graph_.ops.push_back({OpKind::add,
                          {earlier, gradient},
                          {gradient_of_[target]},
                          {},
                          origin.block,
                          Phase::backward});
  }

  void reverse(const Op& op) {
    const std::vector<ValueId>& in = op.inputs;
    const ValueId x = in[0];
    const ValueId dy = gradient_of_[op.outputs[0]];
    if (dy == kNoValue) fail("{} in block {} does not reach the loss", name_of(op.kind), op.block);
    switch (op.kind) {
      case OpKind::embedding: return emit(op, OpKind::embedding_backward, {dy, x}, {in[1]});
      case OpKind::rms_norm: {
        std::vector inputs = {dy, x, in[1]};
        if (gradient_of_[x] != kNoValue) inputs.push_back(std::exchange(gradient_of_[x], kNoValue));
        return emit(op, OpKind::rms_norm_backward, inputs, {x, in[1]});
      }
      case OpKind::add: contribute(op, x, dy); return contribute(op, in[1], dy);
      case OpKind::linear:
        emit(op, OpKind::linear_input_gradient, {dy, in[1]}, {x});
        return emit(op, OpKind::linear_weight_gradient, {dy, x}, {in[1]});
      case OpKind::add_bias:
        emit(op, OpKind::bias_gradient, {dy}, {in[1]});
        return contribute(op, x, dy);
      case OpKind::qk_norm: return emit(op, OpKind::qk_norm_backward, {dy, x, in[1], in[2]}, in);
      case OpKind::rope: return emit(op, OpKind::rope_backward, {dy, in[1]}, {x});
      case OpKind::attention:
        return emit(op, OpKind::attention_backward, {dy, x, op.outputs[0], op.outputs[1]}, {x});
      case OpKind::swiglu: return emit(op, OpKind::swiglu_backward, {dy, x}, {x});
      case OpKind::all_gather: return emit(op, OpKind::reduce_scatter, {dy}, {x});
      case OpKind::reduce_scatter: return emit(op, OpKind::all_gather, {dy}, {x});
      default: fail("{} has no backward rule", name_of(op.kind));
    }
  }

  Graph& graph_;
  std::vector<ValueId> gradient_of_;
};

}  // namespace

void differentiate(Graph& graph) { Differentiator(graph).run(); }

}  // namespace grappe
