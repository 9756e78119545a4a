#pragma once

#include <string>

#include "base/json.h"
#include "config/run_config.h"

namespace grappe {

// A run file with every key and its value. `provenance` becomes a table that is not read back.
std::string settings_text(const RunConfig& config, const Json& provenance);

// A string as TOML writes it.
std::string toml_string(const std::string& text);

}  // namespace grappe
