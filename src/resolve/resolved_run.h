// Turns a run file into a ResolvedRun: the checked settings, data, initial weights and locked run
// directory that training starts from.
#pragma once

#include <memory>
#include <optional>

#include "checkpoint/run_directory.h"
#include "interop/untrained_tensors.h"
#include "observe/run_log.h"
#include "resolve/run_resolver.h"

namespace grappe {

// Everything that is the same for every generation of workers.
struct ResolvedRun {
  RunConfig config;
  Workload work;
  TrainingData data;
  std::shared_ptr<const TensorSource> initial_weights;
  std::vector<FileTensor> untrained;
  RunSpec spec;  // without its numerics
  ModelFiles model_files;
  DataSection evaluation_defaults;
  std::string settings;
  RunDirectory directory;
  File lock;

  // Writes a run directory's files, except for checkpoints and logs.
  void describe_in(const RunDirectory& target) const {
    target.describe(model_files, evaluation_defaults, settings);
    store_untrained(untrained, target);
  }
};

// Opens the logs for a generation. Throws unless that generation holds the directory, and no other
// generation can write through the result.
RunLog open_log(const RunDirectory& directory, int64_t generation);

// Checks all input and locks the run directory, which machines that name the same `cluster` share.
// A refusal changes nothing that is stored there. `check` gets the workload as soon as that is
// known, and again if it changes.
ResolvedRun resolve_run(RunResolver& inputs, const std::string& cluster,
                        const std::function<void(const Workload&)>& check);

// For a run that starts later or elsewhere: the checks that need no weights, tokens or devices.
void check_ahead(const RunResolver& inputs);

// Downloads the pretrained weights for a run whose machines may not reach the hub.
void fetch_ahead(RunResolver& inputs);

// The layout constraints, including the choices that an exact run keeps from its newest checkpoint.
LayoutConstraints constraints_at_next_start(const RunConfig& config, const Backend& backend,
                                            int workers);

// Prints the model, the data, the "auto" decisions and any warnings on standard error.
void announce(const ResolvedRun& run, const RunResolver& inputs);

}  // namespace grappe
