// What `grappe eval` and `grappe generate` share: their options, finding the model, and loading its
// weights on local workers.
#pragma once

#include "checkpoint/run_directory.h"
#include "cli/run_options.h"
#include "interop/model_description.h"
#include "runtime/worker.h"

namespace grappe::cli {

// Which model to run, and on what hardware and layout.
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

class Inference {
 public:
  explicit Inference(const InferenceArguments& arguments);

  const ModelDescription& model() const { return model_; }
  const std::optional<RunDirectory>& run() const { return run_; }

  // Starts the workers, loads the weights, and calls `use` in each worker's process.
  ExitCode with_workers(const Workload& work, const std::function<void(Worker&)>& use);

 private:
  InferenceArguments arguments_;
  std::optional<RunDirectory> run_;
  ModelDescription model_;
};

}  // namespace grappe::cli
