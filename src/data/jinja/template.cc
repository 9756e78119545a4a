// The syntax tree is immutable and shared, and each rendering has its own Renderer.

#include "data/jinja/template.h"

#include <algorithm>

#include "data/jinja/renderer.h"

namespace grappe::jinja {
namespace {

bool holds_generation(const Node& node) {
  return node.kind == Node::Kind::generation ||
         std::ranges::any_of(node.children, holds_generation);
}

}  // namespace

Template::Template(std::string_view source) {
  auto syntax = std::make_shared<Syntax>();
  parse_template(source, *syntax);
  syntax_ = std::move(syntax);
}

Rendering Template::render(const Members& variables, const std::tm& now) const {
  return Renderer(variables, now).render(syntax_->root);
}

bool Template::marks_generations() const { return holds_generation(syntax_->root); }

}  // namespace grappe::jinja
