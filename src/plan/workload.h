// Describes what the workers are to do, independently of the parallel layout.
#pragma once

#include <cstdint>
#include <memory>

#include "models/model_config.h"
#include "optim/optimizer.h"

namespace grappe {

struct Workload {
  ModelConfig model{};
  int64_t seq_len = 1;  // when decoding: the prompt and all that is to follow
  int64_t batch = 1;
  std::shared_ptr<const Optimizer> optimizer{};  // null where nothing is trained
  bool evaluates = false;
  bool masks_documents = false;
  bool audits = false;  // where the layout allows
  bool decodes = false;
  int64_t prefill_tokens = 0;  // the chunk size in which a prompt fills the KV cache

  bool trains() const { return optimizer != nullptr; }
  bool has_outer_step() const { return trains() && optimizer->outer() != nullptr; }
};

// The model with its objective.
Graph loss_graph(const ModelConfig& model, const GraphRequest& request = {});

}  // namespace grappe
