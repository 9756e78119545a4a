// Takes a text model's config out of the config.json of a multimodal model, and puts it back.
#pragma once

#include "base/json.h"

namespace grappe {

struct UnwrappedConfig {
  Json text;
  Json wrapper;  // all else, or null
};

// A config that is not of a known wrapper is its own text config.
UnwrappedConfig unwrap_config(const Json& stored);
Json wrap_config(const UnwrappedConfig& parts);

}  // namespace grappe
