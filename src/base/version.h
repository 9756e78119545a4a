// Identifies this build of Grappe.
#pragma once

#include <string>

namespace grappe {

// Names the release and the compiler.
std::string build_description();

}  // namespace grappe
