// Parses and renders Jinja templates, configured as transformers does for chat templates. A
// template sees only its variables, and their text is never parsed as Jinja.
#pragma once

#include <ctime>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/jinja/syntax.h"
#include "data/jinja/value.h"

namespace grappe::jinja {

struct TextSpan {
  size_t begin = 0;
  size_t end = 0;

  size_t size() const { return end - begin; }
};

struct Rendering {
  // One iteration of a `for` loop whose item is a dict, with the span of text that it wrote.
  struct Pass {
    const Dict* item = nullptr;  // only for comparing addresses
    TextSpan span;
  };

  std::string text;
  std::vector<TextSpan> generations;  // what {% generation %} blocks wrote
  std::vector<Pass> passes;
};

// Both parsing and rendering throw TemplateError. Several threads may render at once.
class Template {
 public:
  explicit Template(std::string_view source);

  // `now` is what strftime_now formats.
  Rendering render(const Members& variables, const std::tm& now) const;

  bool marks_generations() const;

 private:
  std::shared_ptr<const Syntax> syntax_;
};

}  // namespace grappe::jinja
