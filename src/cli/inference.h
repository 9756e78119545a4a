#pragma once

#include "checkpoint/run_directory.h"
#include "cli/commands.h"
#include "interop/model_description.h"
#include "runtime/worker.h"

namespace grappe::cli {

// What `eval` and `generate` share: finding the model, and putting its weights on workers.
class Inference {
 public:
  explicit Inference(const InferenceArguments& arguments);

  const ModelDescription& model() const { return model_; }
  const std::optional<RunDirectory>& run() const { return run_; }

  // Calls `use` in each worker's process.
  ExitCode with_workers(const Workload& work, const std::function<void(Worker&)>& use);

 private:
  InferenceArguments arguments_;
  std::optional<RunDirectory> run_;
  ModelDescription model_;
};

}  // namespace grappe::cli
