// What `grappe --version` prints.
#pragma once

#include <string>

namespace grappe::cli {

std::string describe_version();

}  // namespace grappe::cli
