#pragma once

#include <span>
#include <string>

namespace grappe {

// What to tell someone who wrote an unknown key: its name here, that the feature is absent, or the
// known key that is spelt most like it.
std::string hint_for_key(const std::string& name, std::span<const std::string> known);

}  // namespace grappe
