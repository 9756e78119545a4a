#pragma once

#include "checkpoint/checkpoint.h"
#include "plan/choose_layout.h"

// What a checkpoint says of its run, and what a resume makes of that. Of a record's parts, "model"
// and "data" must not change, and exact mode's bits depend on "numerics". auto_settings.h has
// "resolved", and data_order.h has "order".

namespace grappe {

// `weights_fingerprint` is absent for random initial weights.
Json model_record(const RunConfig& config, const ModelConfig& model,
                  std::optional<uint64_t> weights_fingerprint);
Json data_record(const RunConfig& config, const std::string& tokens);
Json numerics_record(const Layout& layout, const DeviceTraits& device);

bool started_from(const Checkpoint& checkpoint, uint64_t weights_fingerprint);

// Rejects a resume whose `part` of the record differs from the checkpoint's, naming how.
void check_same(const Checkpoint& checkpoint, const std::string& part, const Json& now);

// An exact run keeps what "auto" once chose for it, as far as the workers allow.
void keep_exact_choices(const Json& numerics, LayoutConstraints& constraints);

}  // namespace grappe
