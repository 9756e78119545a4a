// Renders chat templates for test_templates.py. Each input line is a list: a template, its
// variables, and a time. Each output line has the text and the spans in {% generation %} blocks, or
// the error.
#include <iostream>

#include "base/json.h"
#include "data/jinja/template.h"
#include "data/read/json_parser.h"

namespace {

grappe::Json rendered(const grappe::jinja::Items& job) {
  const std::time_t time = job.at(2).integer();
  std::tm now{};
  gmtime_r(&time, &now);
  try {
    const grappe::jinja::Template parsed(job.at(0).text());
    const grappe::jinja::Rendering rendering = parsed.render(job.at(1).dict()->members, now);
    std::vector<std::string> generations;
    generations.reserve(rendering.generations.size());
    for (const auto& span : rendering.generations)
      generations.push_back(rendering.text.substr(span.begin, span.size()));
    return {{"text", rendering.text}, {"generations", generations}};
  } catch (const grappe::jinja::TemplateError& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace

int main() try {
  grappe::JsonParser json;
  for (std::string line; std::getline(std::cin, line);)
    std::cout << grappe::to_text(rendered(json.parse_nested(line).list()->items)) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
