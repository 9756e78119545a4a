// Opens the weights that a run starts from, and with them all that no checkpoint holds: a frozen
// base, DPO's reference model, and a teacher.
#pragma once

#include <optional>
#include <string>

#include "resolve/run_resolver.h"

namespace grappe {

struct StartWeights {
  SharedTensors tensors;
  std::vector<FileTensor> untrained;  // as in PretrainedWeights
};

// Also sets the spec's model, objective and origins, and rejects a resume where those differ.
StartWeights open_start_weights(RunResolver& inputs, RunSpec& spec);

// The next two are for a command that has a run's spec, and not its run file. They reject weights
// that have changed. `location` takes the place of the one in the spec.
SharedTensors open_base(const RunSpec& spec, const ModelDescription& model,
                        const std::optional<std::string>& location);
Adapter open_initial_adapter(const RunSpec& spec, const ModelDescription& model,
                             const SharedTensors& base);

}  // namespace grappe
