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

// No text can end the element that it stands in, once it has no "<".
std::string report_page(const Json& overview) {
  return replaced(kPage, "{{overview}}", replaced(to_text(overview), "<", "\\u003c"));
}

}  // namespace grappe
