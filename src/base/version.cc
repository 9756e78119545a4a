// The build system supplies the version and the compiler as macros.
#include "base/version.h"

namespace grappe {

std::string build_description() { return "grappe " GRAPPE_VERSION " (" GRAPPE_COMPILER ")"; }

}  // namespace grappe
