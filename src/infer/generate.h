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

// All workers call it. `take` gets each new token, and an end id as the last.
void generate(Worker& worker, const Workload& work, const GenerateRequest& request,
              const std::function<void(int32_t)>& take);

}  // namespace grappe
