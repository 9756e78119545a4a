// Joins a model, an adapter and an objective, none of which knows the others.
#include "plan/workload.h"

#include <algorithm>

#include "objectives/objectives.h"
#include "optim/diloco.h"
#include "optim/sign_descent.h"

namespace grappe {

namespace {

// Call it last, since an adapter and a teacher regroup all their model's parameters.
void group_routing_biases(Graph& graph) {
  for (Parameter& parameter : graph.parameters) {
    if (parameter.use != Parameter::Use::routing_bias || parameter.group == kRoutingBiasGroup)
      continue;
    parameter.group =
        parameter.group == kTrainedGroup ? kRoutingBiasGroup : kFrozenRoutingBiasGroup;
  }
}

// Call it before the objective is added. No node then reads the head, and block 0 is the embedding.
void group_matrices(Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      const int32_t index = graph.values[input].parameter;
      if (index < 0 || node.block == 0) continue;
      Parameter& parameter = graph.parameters[index];
      const NamedTensor& tensor = parameter.parts.front();
      if (parameter.group == kTrainedGroup && !tensor.is_vector && !tensor.is_convolution)
        parameter.group = kMatrixGroup;
    }
  }
}

std::shared_ptr<const Optimizer> bias_optimizer(const Workload& work) {
  if (!work.trains()) return nullptr;
  auto inner = std::make_shared<SignDescent>(work.bias_step);
  if (!work.has_outer_step()) return inner;
  // The main optimizer decides when the outer step comes, and gives its scalars.
  return std::make_shared<DiLoCo>(std::move(inner), OptimizerSection(), 1);
}

}  // namespace

ModelOutput add_model(Builder& builder, const Workload& work) {
  ModelOutput output = work.model.forward(builder, work.model);
  if (work.lora) add_lora(builder.graph(), output, *work.lora);
  group_routing_biases(builder.graph());
  if (work.matrix_optimizer) group_matrices(builder.graph());
  return output;
}

Graph loss_graph(const Workload& work, const GraphRequest& request) {
  Builder builder(request);
  const ModelOutput output = add_model(builder, work);
  if (work.dpo_beta) {
    add_preference_loss(builder, output, *work.dpo_beta);
  } else if (work.distillation) {
    const Distillation& distillation = *work.distillation;
    const ModelOutput teacher = builder.add_beside(
        [&] { return distillation.teacher.forward(builder, distillation.teacher); },
        std::string(kTeacherPrefix), kFrozenGroup);
    group_routing_biases(builder.graph());
    add_distillation_loss(builder, output, teacher, distillation.weight, distillation.temperature);
  } else {
    add_next_token_loss(builder, output);
  }
  return builder.finish();
}

ParameterGroups parameter_groups(const Workload& work, DType type) {
  ParameterGroups groups = {{.type = type, .optimizer = work.optimizer}};
  if (work.lora || work.distillation) groups.push_back({.type = type});
  if (work.lora) {
    // Widening bf16 for each use would take longer than decoding a token does.
    if (work.lora->base == BaseType::bf16 && !work.decoding) type = DType::bf16;
    if (work.lora->base == BaseType::nf4) type = DType::nf4;
    groups.push_back({.type = type});
  }
  if (work.model.has_routing_bias() ||
      (work.distillation && work.distillation->teacher.has_routing_bias())) {
    groups.resize(kFrozenRoutingBiasGroup + 1);
    if (work.model.has_routing_bias() && !work.lora)
      groups[kRoutingBiasGroup].optimizer = bias_optimizer(work);
  }
  if (work.matrix_optimizer) {
    groups.resize(kMatrixGroup + 1);
    groups[kMatrixGroup] = {.type = groups[kTrainedGroup].type, .optimizer = work.matrix_optimizer};
  }
  return groups;
}

std::vector<NamedTensor> trained_tensors(const Workload& work) {
  Builder builder({});
  add_model(builder, work);
  std::erase_if(builder.graph().parameters, [](const Parameter& parameter) {
    return parameter.group != kTrainedGroup && parameter.group != kMatrixGroup &&
           parameter.group != kRoutingBiasGroup;
  });
  return builder.graph().named_tensors();
}

int64_t trained_parameter_count(const Workload& work) {
  int64_t count = 0;
  for (const NamedTensor& tensor : trained_tensors(work)) count += tensor.shape.size();
  return count;
}

std::vector<std::string> linear_modules(const ModelConfig& model) {
  return linear_modules(loss_graph({.model = model}));
}

bool fits_nf4_blocks(const ModelConfig& model, int tensor_degree) {
  const Graph graph = loss_graph({.model = model, .lora = LoraSpec()});
  return std::ranges::all_of(graph.parameters, [&](const Parameter& parameter) {
    const int64_t parts = parameter.split == Placement::columns ? tensor_degree : 1;
    return parameter.group != kBaseGroup ||
           parameter.parts[0].shape.columns % (parts * values_per_element(DType::nf4)) == 0;
  });
}

}  // namespace grappe
