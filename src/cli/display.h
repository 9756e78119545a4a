#pragma once

#include "base/json.h"
#include "health/quarantine.h"

namespace grappe::cli {

// Host names and reasons come from other machines, and must not steer the terminal.
std::string printable(std::string text);

// "61 W", or "unknown" for null.
std::string figure(const Json& value, std::string_view unit);

// One line for each.
std::string quarantine_text(std::span<const SickDevice> devices);

}  // namespace grappe::cli
