#pragma once

#include <memory>
#include <optional>

#include "observe/run_log.h"
#include "state/run_directory.h"
#include "train/training_inputs.h"

namespace grappe {

// All that is the same for every generation of workers.
struct TrainingRun {
  RunConfig config;
  Workload work;
  TrainingData data;
  std::shared_ptr<const TensorSource> initial_weights;
  Json record;  // of the model and the data
  ModelFiles model_files;
  DataSection evaluation_defaults;
  std::string settings;
  RunDirectory directory;
  File lock;

  // Throws unless the generation holds the directory. No other generation can write through it.
  RunLog open_log(int64_t generation) const;
  // Before the metrics, which ended in `last_line`, are made to end at `step`.
  void open_tensorboard(RunLog& log, const Json& last_line, int64_t step) const;
};

// Checks all input and takes the run directory, with the machines that name the same `cluster`. A
// refusal changes nothing that is stored there. `check` gets the work as soon as that is known, and
// again if it changes.
TrainingRun open_run(TrainingInputs& inputs, const std::string& cluster,
                     const std::function<void(const Workload&)>& check);

// For a run that starts later or elsewhere: the checks that need no weights, tokens or devices.
void check_ahead(const TrainingInputs& inputs);

// With what an exact run keeps of its newest checkpoint.
LayoutWishes wishes_at_next_start(const RunConfig& config, int workers);

// On standard error.
void announce(const TrainingRun& run, const TrainingInputs& inputs);

}  // namespace grappe
