// Describes what the workers are to do, independently of the parallel layout.
#pragma once

#include <cstdint>
#include <memory>

#include "compile/passes/add_lora.h"
#include "models/model_config.h"
#include "optim/parameter_group.h"

namespace grappe {

constexpr std::string_view kTeacherPrefix = "teacher.";  // of the names of its tensors

struct Distillation {
  ModelConfig teacher{};
  double weight = 0.5;
  double temperature = 1;
};

struct Decoding {
  CacheShape cache{};
  int64_t max_rows = 1;  // tokens in one pass through the model
};

struct Workload {
  ModelConfig model{};
  int64_t seq_len = 1;
  int64_t batch = 1;  // sequences; for preference pairs, the most that a step can fill
  std::shared_ptr<const Optimizer> optimizer{};         // null where nothing is trained
  std::shared_ptr<const Optimizer> matrix_optimizer{};  // if set, for the blocks' matrices
  bool evaluates = false;
  bool masks_documents = false;
  bool audits = false;  // where the layout allows
  std::optional<Decoding> decoding{};
  double balance_weight = 0;  // of the routers' balance loss
  double bias_step = 0;       // of their bias, if they have one
  std::optional<LoraSpec> lora{};
  // At most one of these two is set.
  std::optional<double> dpo_beta{};
  std::optional<Distillation> distillation{};

  bool trains() const { return optimizer != nullptr; }
  bool has_outer_step() const { return trains() && optimizer->outer() != nullptr; }
};

// The model with its adapter, up to the hidden states.
ModelOutput add_model(Builder& builder, const Workload& work);

// The same with the objective.
Graph loss_graph(const Workload& work, const GraphRequest& request = {});

// `type` is that of the activations.
ParameterGroups parameter_groups(const Workload& work, DType type);

// The tensors that a checkpoint holds.
std::vector<NamedTensor> trained_tensors(const Workload& work);
int64_t trained_parameter_count(const Workload& work);

// The modules that an adapter can target.
std::vector<std::string> linear_modules(const ModelConfig& model);

// Whether each tensor rank's rows of those modules consist of whole NF4 blocks.
bool fits_nf4_blocks(const ModelConfig& model, int tensor_degree);

}  // namespace grappe
