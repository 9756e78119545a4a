// Generates tokens from a prompt, on a model that may be split over several workers.
#pragma once

#include "infer/sampling.h"
#include "runtime/worker.h"

namespace grappe {

struct GenerateRequest {
  std::vector<int32_t> prompt;  // not empty
  int64_t max_tokens = 0;
  std::vector<int32_t> end_ids;
  Sampling sampling;
};

Workload decoding_workload(const ModelConfig& model, const GenerateRequest& request);

// All workers call it. `on_token` gets each new token, including the end id that stops decoding.
void generate(Worker& worker, const Workload& work, const GenerateRequest& request,
              const std::function<void(int32_t)>& on_token);

}  // namespace grappe
