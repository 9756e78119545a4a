// Merges a model's config.json with the run file's overrides, and reads it into a ModelConfig.
#pragma once

#include <string>

#include "base/json.h"
#include "models/model_config.h"

namespace grappe {

// Rejects a key of [model.config] that the family of `merged` does not read, unless `base` has it.
void check_override_key(const std::string& key, const Json& base, const Json& merged,
                        const std::string& place);

// Returns config.json with [model.config] applied, in a form that transformers 4 and 5 read alike:
// RoPE as rope_theta and rope_scaling, and the family's defaults written out. `base` is null if
// [model.config] describes the whole model.
Json merge_model_json(const Json& base, const Json& overrides, const std::string& origin);

// Takes a merged config, and refuses by name any value whose effect Grappe does not compute.
ModelConfig read_model_config(const Json& merged, const std::string& origin);

}  // namespace grappe
