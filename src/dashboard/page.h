#pragma once

#include "base/json.h"

namespace grappe {

// It fetches run.json from beside itself, again and again.
std::string live_page();
// With the overview inside.
std::string report_page(const Json& overview);

}  // namespace grappe
