// What `grappe eval`, `generate`, `chat` and `serve` share: their options, finding the model, and
// loading its weights on local workers.
#pragma once

#include "checkpoint/run_directory.h"
#include "cli/run_options.h"
#include "infer/engine.h"
#include "interop/model_description.h"
#include "resolve/start_weights.h"
#include "runtime/worker.h"

namespace grappe::cli {

// Which model to run, and on what hardware and layout.
struct InferenceArguments {
  std::string
      model;  // a run directory, a run file, or the folder or hub id of a model or an adapter
  std::optional<std::string> base;
  std::vector<std::string> overrides;
  StepChoice step;
  std::optional<int> workers;
  std::optional<int> tensor;
  std::optional<int> pipeline;
  std::optional<int> expert;
  std::optional<int> threads;
  std::optional<DeviceKind> device;
  std::optional<Precision> precision;
  bool json = false;
};

void add_inference_options(CLI::App& command, InferenceArguments& arguments);
// `max_tokens` holds its default.
void add_sampling_options(CLI::App& command, int64_t& max_tokens, Sampling& sampling);
void add_context(CLI::App& command, std::optional<int64_t>& context);

class Inference {
 public:
  explicit Inference(const InferenceArguments& arguments);

  const ModelDescription& model() const { return model_; }
  const std::optional<RunDirectory>& run() const { return run_; }

  // Of a run's chosen checkpoint.
  const RunSpec& spec() const { return checkpoint_.value().run(); }
  int64_t step() const { return checkpoint_.value().step(); }

  std::string describe() const;  // its name, with the step of a run
  int64_t default_context() const;

  SharedTensors weights();
  SharedTensors initial_weights() const;  // of a run

  // Starts the workers, and calls `use` in each worker's process. That loads the weights.
  ExitCode with_workers(Workload work, const std::function<void(Worker&)>& use);
  // Loads the weights, closes their files so that a live run can prune them, and calls `client` on
  // rank 0. Afterwards only model() may be used.
  ExitCode with_engine(const Decoding& decoding, int64_t max_waiting,
                       const std::function<void(Engine&)>& client);

 private:
  Workload with_adapter(Workload work) const;
  ExitCode on_workers(const Workload& work,
                      const std::function<void(Worker&, const WorkerEnvironment&)>& use,
                      const std::function<void()>& after_fork) const;
  void open_model();
  SharedTensors base() const { return open_base(spec(), model_, arguments_.base); }

  InferenceArguments arguments_;
  std::optional<RunDirectory> run_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<Adapter> adapter_;
  ModelDescription model_;
};

}  // namespace grappe::cli
