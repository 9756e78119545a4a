// Tests the chat template sandbox. tests/interop/test_templates.py compares the template language
// with jinja2.
#include "data/jinja/template.h"

#include "support/expect.h"

namespace grappe::jinja {
namespace {

std::string rendered(const std::string& source) {
  return Template(source).render({{literal("text"), literal("{{ 1 }}")}}, {}).text;
}

TEST(TemplateSandbox, ReachesNoFileAndNoObject) {
  for (const char* tag : {"include", "import", "extends", "from"})
    EXPECT_REJECTED(rendered(fmt::format("{{% {} '/etc/passwd' %}}", tag)), tag);
  EXPECT_EQ(rendered("{{ text }}{{ text.__class__ }}{{ text | attr('__class__') if false }}"),
            "{{ 1 }}");
  EXPECT_REJECTED(rendered("{{ open('/etc/passwd') }}"), "'open' is undefined");
}

TEST(TemplateSandbox, StopsWhatHasNoEnd) {
  const std::string loop = "{% for i in range(99999) %}";
  const std::string grow = "{% set ns = namespace(a='ab', b=[]) %}" + loop;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {loop + loop + "{% endfor %}{% endfor %}", "steps"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deep"},
      {grow + "{% set ns.a = ns.a ~ ns.a %}{% endfor %}", "limit of 64.0 MB"},
      {grow + "{% set ns.b = [ns.b] %}{% endfor %}", "deep"},
      {loop + "{{ 'a' * 9999 }}{% endfor %}", "limit of 64.0 MB"},
      {"{{ 'a' * 10 ** 12 }}", "limit of 64.0 MB"},
      {"{{ range(10 ** 9) }}", "range"},
      {"{{ " + std::string(5000, '(') + std::string(5000, ')') + " }}", "deep"},
      {std::string(1'000'001, 'a'), "limit of 1.0 MB"}};
  for (const auto& each : cases)
    EXPECT_REJECTED(rendered(each.first), each.second) << each.first.substr(0, 90);
}

}  // namespace
}  // namespace grappe::jinja
