// Makes the parts of a run's spec that a resume compares, and refuses a resume where they differ.
#pragma once

#include <cstdint>
#include <optional>

#include "checkpoint/run_directory.h"
#include "models/model_config.h"
#include "plan/candidates.h"
#include "resolve/run_resolver.h"

namespace grappe {

// `weights_fingerprint` is absent for random initial weights.
ModelSpec model_spec(const RunResolver& inputs, std::optional<uint64_t> weights_fingerprint);
DataSpec data_spec(const RunConfig& config, const DataFingerprint& tokens);
ExactModeSettings numerics_of(const Layout& layout, const DeviceTraits& device);

// `stored` is the spec in the directory's checkpoint of `step`. These reject, naming each change.
void require_same_model(const RunDirectory& directory, int64_t step, const RunSpec& stored,
                        const ModelSpec& now);
void require_same_objective(const RunDirectory& directory, const StoredRun& stored,
                            const ObjectiveSpec& now);
void require_same_optimizer(const RunDirectory& directory, const StoredRun& stored,
                            OptimizerName now);
void require_same_data(const RunDirectory& directory, int64_t step, const RunSpec& stored,
                       const DataSpec& now);

// A run keeps the precision that "auto" once chose for it, unless it moves between CPUs and GPUs.
// An exact run keeps all choices that its bits depend on, as far as the workers allow.
void keep_earlier_choices(const ExactModeSettings& numerics, const DeviceTraits& device,
                          LayoutConstraints& constraints);

}  // namespace grappe
