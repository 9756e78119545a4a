#pragma once

#include "checkpoint/run_directory.h"
#include "cli/run_options.h"
#include "interop/model_description.h"
#include "runtime/worker.h"

namespace grappe::cli {

// A model to run without training it, and how.
struct InferenceArguments {
  std::string model;  // a run directory, a run file, a Hugging Face folder or a hub id
  std::vector<std::string> overrides;
  StepChoice step;
  std::optional<int> workers;
  std::optional<int> tensor;
  std::optional<int> pipeline;
  std::optional<int> threads;
  std::optional<DeviceKind> device;
  std::optional<Precision> precision;
  bool json = false;
};

void add_inference_options(CLI::App& command, InferenceArguments& arguments);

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
