// The dashboard's HTML page, in its live form and as a self-contained report.
#pragma once

#include "base/json.h"

namespace grappe {

// A page that polls run.json, relative to its own URL.
std::string live_page();
// A page with the overview embedded, which needs no server.
std::string report_page(const Json& overview);

}  // namespace grappe
