// Suggests what the user meant by an unknown key in a run file.
#pragma once

#include <span>
#include <string>

namespace grappe {

// Returns one of: Grappe's name for another trainer's key, a note that the feature is absent, or
// the known key with the closest spelling.
std::string hint_for_key(const std::string& name, std::span<const std::string> known);

}  // namespace grappe
