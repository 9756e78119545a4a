// The page is compiled into the program, and has a placeholder for the overview.
#include "dashboard/page.h"

#include "base/text.h"

namespace grappe {
namespace {

// CMake joins the files of page/.
constexpr std::string_view kPage =
#include "page.inc"
    ;

}  // namespace

std::string live_page() { return report_page(nullptr); }

// Escaping "<" keeps any text in the overview from closing the script element that holds it.
std::string report_page(const Json& overview) {
  return replaced(kPage, "{{overview}}", replaced(to_text(overview), "<", "\\u003c"));
}

}  // namespace grappe
