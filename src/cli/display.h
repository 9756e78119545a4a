// Formatting helpers that several commands share.
#pragma once

#include "base/json.h"
#include "health/quarantine.h"

namespace grappe::cli {

// Replaces control characters, except newlines. Host names and reasons come from other machines,
// and must not be able to send escape sequences to the terminal.
std::string printable(std::string text);

// "61 W", or "unknown" for null.
std::string figure(const Json& value, std::string_view unit);

// One line for each quarantined device.
std::string quarantine_text(std::span<const FaultyDevice> devices);

}  // namespace grappe::cli
