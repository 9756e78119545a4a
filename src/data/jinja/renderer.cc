// Executes the statements of a template, and manages its scopes and macro calls.

#include "data/jinja/renderer.h"

#include <algorithm>

#include "data/jinja/printing.h"

namespace grappe::jinja {

Renderer::Scope::Scope(Renderer& renderer, const Scope* outer)
    : outer(outer), caller(renderer.scope_), serial(renderer.scopes_made_++), renderer_(renderer) {
  renderer.scope_ = this;
}

Renderer::Visit::Visit(Renderer& renderer, const Node& node) : renderer_(renderer) {
  if (node.children.empty()) renderer.line_ = std::max(node.line, 1);
  renderer.budget_.spend(1);
  if (renderer.depth_ == kMaxCallDepth) {
    raise("macros and blocks are nested deeper than the limit of {} levels", kMaxCallDepth);
  }
  ++renderer.depth_;
}

Rendering Renderer::render(const Node& root) && {
  try {
    const Scope top(*this, nullptr);
    execute(root);
  } catch (const TemplateError& error) {
    raise("line {}: {}", line_, error.what());
  }
  return std::move(rendering_);
}

Renderer::Flow Renderer::execute(const Node& node) {
  using enum Node::Kind;
  const Visit visit(*this, node);
  const std::vector<Node>& parts = node.children;
  switch (node.kind) {
    case sequence:
      for (const Node& statement : parts) {
        if (const Flow flow = execute(statement); flow != Flow::next) return flow;
      }
      break;
    case branches:
      for (size_t i = 0; i < parts.size(); i += 2) {
        if (evaluate(parts[i]).is_true()) return execute(parts[i + 1]);
      }
      break;
    case print: write(evaluate(parts[0])); break;
    case assignment: assign(parts[0], evaluate(parts[1])); break;
    case macro: define(node.name, Macro{&node, scope_->serial}); break;
    case generation: execute_generation(node); break;
    case call_block: {
      const Value called = evaluate(parts[1].children[0]);
      if (!called.is<Macro>()) raise_type_error(called, "is no macro");
      write(call_macro(*called.get<Macro>(), evaluate_arguments(parts[1]), parts.data()));
      break;
    }
    case loop: return execute_loop(node);
    case with: return execute_with(node);
    case break_loop: return Flow::leave_loop;
    case continue_loop: return Flow::next_iteration;
    default: fail("an expression stands for a statement");
  }
  return Flow::next;
}

Renderer::Flow Renderer::execute_loop(const Node& node) {
  const Node& target = node.children[0];
  const Node& condition = node.children[2];
  auto list = evaluate(node.children[1]).iterate();
  budget_.spend(list->items.size());
  if (condition.kind != Node::Kind::absent) {
    Items kept;
    for (const Value& item : list->items) {
      const Scope scope(*this, scope_);
      assign(target, item);
      if (evaluate(condition).is_true()) kept.push_back(item);
    }
    list = Value(std::move(kept)).iterate();
  }
  bool has_finished_iteration = false;  // in jinja2, a break or a continue does not count
  for (size_t index = 0; index < list->items.size(); ++index) {
    const Value& item = list->items[index];
    const Scope scope(*this, scope_);
    define(node.name, Loop{list, index});
    assign(target, item);
    const size_t begin = rendering_.text.size();
    const Flow flow = execute(node.children[3]);
    if (item.dict() != nullptr && rendering_.text.size() > begin) {
      rendering_.passes.push_back({item.dict(), {begin, rendering_.text.size()}});
    }
    if (flow == Flow::leave_loop) break;
    has_finished_iteration = has_finished_iteration || flow == Flow::next;
  }
  if (has_finished_iteration) return Flow::next;
  const Scope scope(*this, scope_);
  return execute(node.children[4]);
}

Renderer::Flow Renderer::execute_with(const Node& node) {
  const auto assignments = std::span(node.children).subspan(1);
  Items values;
  for (const Node& assignment : assignments) values.push_back(evaluate(assignment.children[1]));
  const Scope scope(*this, scope_);
  for (size_t i = 0; i < values.size(); ++i) assign(assignments[i].children[0], values[i]);
  return execute(node.children[0]);
}

// Inside a macro, the block's offset in the output is not known yet. transformers then uses the
// length of the output so far.
void Renderer::execute_generation(const Node& node) {
  const Scope scope(*this, scope_);
  const Value body = capture(node.children[0]);
  const size_t begin = rendering_.text.size();
  rendering_.generations.push_back({begin, begin + body.text().size()});
  write(body);
}

void Renderer::write(const Value& value) {
  const size_t before = output_->size();
  append_text(*output_, value);
  budget_.spend((output_->size() - before) / kBytesPerStep);
}

Value Renderer::capture(const Node& body) {
  std::string text;
  std::string* const outer = std::exchange(output_, &text);  // an error ends the whole rendering
  execute(body);
  output_ = outer;
  return text;
}

void Renderer::assign(const Node& target, Value value) {
  if (target.kind == Node::Kind::variable) {
    define(target.name, std::move(value));
  } else if (target.kind == Node::Kind::attribute) {
    const Value object = evaluate(target.children[0]);
    if (!object.is<Namespace>()) raise_type_error(object, "is no namespace, and cannot be changed");
    budget_.spend_on(object);
    set_member(*object.get<Namespace>()->members, literal(target.name), std::move(value));
  } else {
    const auto list = value.iterate();
    if (list->items.size() != target.children.size()) {
      raise("{} values cannot be unpacked into {} names", list->items.size(),
            target.children.size());
    }
    for (size_t i = 0; i < list->items.size(); ++i) assign(target.children[i], list->items[i]);
  }
}

void Renderer::define(std::string_view name, Value value) {
  budget_.spend(1 + scope_->variables.size() / kBytesPerStep);
  for (auto& [known, held] : scope_->variables) {
    if (known == name.data()) {
      held = std::move(value);
      return;
    }
  }
  scope_->variables.emplace_back(name.data(), std::move(value));
}

Value Renderer::look_up(std::string_view name) {
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
    budget_.spend(scope->variables.size() / kBytesPerStep);
    for (const auto& [known, value] : scope->variables) {
      if (known == name.data()) return value;
    }
  }
  if (const Value* given = find_member(variables_, literal(name))) return *given;
  if (name == "namespace" || name == "range" || name == "dict" || name == "raise_exception" ||
      name == "strftime_now") {
    return Builtin{name};
  }
  return Undefined{name};
}

Value Renderer::call_macro(const Macro& macro, const Arguments& arguments, const Node* caller) {
  const Scope* defining_scope = scope_;
  while (defining_scope != nullptr && defining_scope->serial != macro.scope)
    defining_scope = defining_scope->caller;
  const std::string_view name = macro.definition->name;
  if (defining_scope == nullptr)
    raise("the macro '{}' is called outside the block that defined it", name);
  const auto parameters = std::span(macro.definition->children).subspan(1);
  if (arguments.positional.size() > parameters.size()) {
    raise("the macro '{}' takes at most {} arguments", name, parameters.size());
  }
  budget_.spend(parameters.size() * arguments.keywords.size());
  const auto unfilled = parameters.subspan(arguments.positional.size());
  for (const auto& [keyword, value] : arguments.keywords) {
    if (std::ranges::count(unfilled, keyword.text(), &Node::name) == 0) {
      raise("the macro '{}' takes no argument '{}'", name, keyword.text());
    }
  }
  const int64_t calling_scope = scope_->serial;
  const Scope scope(*this, defining_scope);
  if (caller != nullptr) define(caller->name, Macro{caller, calling_scope});
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Node& parameter = parameters[i];
    const bool is_given = i < arguments.positional.size() ||
                          find_member(arguments.keywords, literal(parameter.name)) != nullptr;
    define(parameter.name,
           is_given ? arguments.get(i, parameter.name) : evaluate(parameter.children[0]));
  }
  return capture(macro.definition->children[0]);
}

}  // namespace grappe::jinja
