// Turns a run file into a ResolvedRun: the checked settings, data, initial weights and locked run
// directory that training starts from.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "checkpoint/run_directory.h"
#include "interop/untrained_tensors.h"
#include "observe/run_log.h"
#include "resolve/run_resolver.h"

namespace grappe {

// Everything that is the same for every generation of workers within one phase. A run is its first
// phase, which has the others.
struct ResolvedRun {
  RunConfig config;
  Workload work;
  TrainingData data;
  std::shared_ptr<const TensorSource> initial_weights;
  std::vector<FileTensor> untrained;
  RunSpec spec;  // without its numerics
  ModelFiles model_files;
  EvaluationDefaults evaluation_defaults;
  std::string settings;
  SeenFiles seen_files;
  RunDirectory directory;
  std::shared_ptr<const File> lock;
  int64_t end = 0;  // the last step that the phase takes
  std::vector<ResolvedRun> later_phases{};

  // The phase in which that step is taken.
  const ResolvedRun& phase_of(int64_t step) const;
  // The phase of a generation that starts after that step.
  const ResolvedRun& phase_after(int64_t step) const {
    return phase_of(std::min(step + 1, config.train.last_step()));
  }
  // For a step of this phase.
  int64_t tokens_after(int64_t step) const {
    return data.order.tokens_after(step, config.train.batch * data.train.tokens_per_sample);
  }

  // Writes a run directory's files, except for checkpoints and logs.
  void describe_in(const RunDirectory& target) const {
    target.describe(model_files, evaluation_defaults, settings);
    store_untrained(untrained, target);
    seen_files.write_to(target);
  }
};

// What the planner needs of a phase.
struct PhaseWork {
  int index = 0;
  int64_t start = 0;
  RunConfig config;
  Workload work;
};
std::vector<PhaseWork> work_of_phases(const RunResolver& inputs);

// Opens the logs for a generation. Throws unless that generation holds the directory, and no other
// generation can write through the result.
RunLog open_log(const RunDirectory& directory, int64_t generation);

// Checks all input and locks the run directory, which machines that name the same `cluster` share.
// A refusal changes nothing that is stored there. `check` gets the phases as soon as they are
// known, and again if they change.
ResolvedRun resolve_run(RunResolver& inputs, const std::string& cluster,
                        const std::function<void(std::vector<PhaseWork>)>& check);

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
