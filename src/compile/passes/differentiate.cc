// Reverse-mode differentiation: runs each op's backward rule, from the loss back to the embedding.
#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/error.h"
#include "compile/passes/graph_passes.h"

namespace grappe {
namespace {

// The gradient of a replicated value is partial, and that of a partial value is replicated.
Placement placement_of_gradient(Placement placement) {
  if (placement == Placement::replicated) return Placement::partial;
  return placement == Placement::partial ? Placement::replicated : placement;
}

class Differentiator : public BackwardContext {
 public:
  Differentiator(Graph& graph, const ParameterGroups& groups)
      : graph_(graph),
        forward_(graph.nodes),
        gradient_of_(graph.values.size(), kNoValue),
        needs_gradient_(graph.values.size()) {
    for (size_t id = 0; id < graph.values.size(); ++id) {
      const int32_t parameter = graph.values[id].parameter;
      needs_gradient_[id] = parameter >= 0 && groups.at(graph.parameters[parameter].group).trains();
    }
    for (const Node& node : forward_) {
      for (const ValueId output : node.outputs)
        needs_gradient_[output] =
            any_needs_gradient(node) && kFloatTypes.contains(graph.values[output].type);
    }
  }

  void run() {
    for (current_ = forward_.size(); current_-- > 0;) {
      if (!any_needs_gradient(node())) continue;
      const bool is_loss = current_ + 1 == forward_.size() || node().op.is_auxiliary_loss();
      const auto has_gradient = [&](ValueId id) { return gradient_of_[id] != kNoValue; };
      if (!is_loss && std::ranges::none_of(node().outputs, has_gradient)) {
        if (node().op.is_collective()) continue;  // it feeds an auxiliary loss of weight 0
        fail("{} in block {} does not reach the loss", node().op.name(), node().block);
      }
      node().op.backward(*this);
    }
  }

  ValueId input(int index) const override { return node().inputs.at(index); }
  ValueId output(int index) const override { return node().outputs.at(index); }
  ValueId gradient(int output_index) const override { return gradient_of_[output(output_index)]; }
  bool needs_gradient(int input_index) const override {
    return needs_gradient_[input(input_index)];
  }

  void pass_on(ValueId gradient, int input_index) override {
    const ValueId target = input(input_index);
    // A parameter's gradients are summed by reduce_gradients.
    if (!needs_gradient_[target] || !graph_.values[target].is_activation()) return;
    const ValueId earlier = gradient_of_[target];
    if (earlier == kNoValue) {
      gradient_of_[target] = gradient;
      return;
    }
    gradient_of_[target] = new_gradient(target);
    graph_.nodes.push_back({.op = ops::Add{},
                            .inputs = {earlier, gradient},
                            .outputs = {gradient_of_[target]},
                            .block = node().block,
                            .phase = Phase::backward,
                            .expert_chunk = node().expert_chunk});
  }

  ValueId take_partial_gradient(int input_index) override {
    return std::exchange(gradient_of_[input(input_index)], kNoValue);
  }

 private:
  const Node& node() const { return forward_[current_]; }

  bool any_needs_gradient(const Node& of) const {
    return std::ranges::any_of(of.inputs, [&](ValueId id) { return needs_gradient_[id]; });
  }

  // An op may output a frozen parameter's gradient along with others. That one is an ordinary
  // temporary.
  ValueId new_gradient(ValueId of) {
    const Value& value = graph_.values[of];
    return graph_.add_value(
        {.shape = value.shape,
         .type = value.has_tokens() ? value.type : DType::f32,
         .parameter = needs_gradient_[of] ? value.parameter : -1,
         .placements = {.tensor = placement_of_gradient(value.placements.tensor)},
         .is_derived_weight = value.is_derived_weight});
  }

  std::vector<ValueId> new_gradients(const std::vector<int>& targets) {
    std::vector<ValueId> gradients;
    gradients.reserve(targets.size());
    for (const int target : targets) gradients.push_back(new_gradient(input(target)));
    return gradients;
  }

  void emit_op(const Op& op, std::vector<ValueId> inputs,
               const std::vector<int>& targets) override {
    if (std::ranges::none_of(targets, [&](int target) { return needs_gradient(target); })) return;
    const std::vector<ValueId> gradients = new_gradients(targets);
    const bool is_for_activation = graph_.values[input(targets[0])].has_tokens();
    graph_.nodes.push_back({.op = op,
                            .inputs = std::move(inputs),
                            .outputs = gradients,
                            .block = node().block,
                            .phase = is_for_activation ? Phase::backward : Phase::weight,
                            .expert_chunk = node().expert_chunk});
    for (size_t i = 0; i < targets.size(); ++i) pass_on(gradients[i], targets[i]);
  }

  void replace_forward(const Op& op, const std::vector<int>& targets) override {
    const std::vector<ValueId> gradients = new_gradients(targets);
    Node& fused = graph_.nodes[current_];
    fused.op = op;
    fused.outputs.insert(fused.outputs.end(), gradients.begin(), gradients.end());
    for (size_t i = 0; i < targets.size(); ++i) pass_on(gradients[i], targets[i]);
  }

  Graph& graph_;
  std::vector<Node> forward_;
  size_t current_ = 0;                // the node whose rule is running
  std::vector<ValueId> gradient_of_;  // these two are indexed by forward value
  std::vector<bool> needs_gradient_;
};

}  // namespace

void differentiate(Graph& graph, const ParameterGroups& groups) {
  Differentiator(graph, groups).run();
}

}  // namespace grappe
