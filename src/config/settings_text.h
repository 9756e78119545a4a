// Writes a run's resolved settings as a run file, which is stored as settings.toml.
#pragma once

#include <string>

#include "base/json.h"
#include "config/run_config.h"

namespace grappe {

// Lists every key with its value. `provenance` becomes a table that the parser ignores.
std::string settings_text(const RunConfig& config, const Json& provenance);

// Such a text as one object, by keys such as "train.batch" and "phase.2.start". Lists become text.
Json flat_settings(std::string_view text);

// Quotes and escapes a string for TOML.
std::string toml_string(const std::string& text);

}  // namespace grappe
