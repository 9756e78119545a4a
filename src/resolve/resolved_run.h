#pragma once

#include <memory>
#include <optional>

#include "checkpoint/run_directory.h"
#include "observe/run_log.h"
#include "resolve/run_resolver.h"

namespace grappe {

// All that is the same for every generation of workers.
struct ResolvedRun {
  RunConfig config;
  Workload work;
  TrainingData data;
  std::shared_ptr<const TensorSource> initial_weights;
  RunSpec spec;  // without its numerics
  ModelFiles model_files;
  DataSection evaluation_defaults;
  std::string settings;
  RunDirectory directory;
  File lock;

  // All but checkpoints and logs.
  void describe_in(const RunDirectory& place) const {
    place.describe(model_files, evaluation_defaults, settings);
  }
};

// Throws unless the generation holds the directory. No other generation can write through it.
RunLog open_log(const RunDirectory& directory, int64_t generation);

// Checks all input and takes the run directory, with the machines that name the same `cluster`. A
// refusal changes nothing that is stored there. `check` gets the work as soon as that is known, and
// again if it changes.
ResolvedRun resolve_run(RunResolver& inputs, const std::string& cluster,
                        const std::function<void(const Workload&)>& check);

// For a run that starts later or elsewhere: the checks that need no weights, tokens or devices.
void check_ahead(const RunResolver& inputs);

// Its nodes may have no way to the hub.
void fetch_ahead(RunResolver& inputs);

// With what an exact run keeps of its newest checkpoint.
LayoutConstraints constraints_at_next_start(const RunConfig& config, int workers);

// On standard error.
void announce(const ResolvedRun& run, const RunResolver& inputs);

}  // namespace grappe
