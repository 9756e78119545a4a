// Evaluates the expressions of a template for Renderer, and charges each to the step budget.

#include <algorithm>
#include <array>

#include "data/jinja/operators.h"
#include "data/jinja/printing.h"
#include "data/jinja/renderer.h"

namespace grappe::jinja {
namespace {

Value range_of(const Items& bounds) {
  if (bounds.empty() || bounds.size() > 3) raise("'range' takes one to three numbers");
  const int64_t stop = bounds[bounds.size() > 1 ? 1 : 0].integer();
  const int64_t step = bounds.size() > 2 ? bounds[2].integer() : 1;
  if (step == 0) raise("a range's step cannot be zero");
  const int64_t start = bounds.size() > 1 ? bounds[0].integer() : 0;
  Items items;
  for (int64_t i = start; step > 0 ? i < stop : i > stop;) {
    if (std::ssize(items) == kMaxRange) raise("a range is longer than the limit of {}", kMaxRange);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return {std::move(items), ListKind::range};
}

std::string formatted_time(const std::string& format, const std::tm& time) {
  std::array<char, 1024> text{};
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"  // strftime takes no further arguments
  return {text.data(), std::strftime(text.data(), text.size(), format.c_str(), &time)};
#pragma GCC diagnostic pop
}

}  // namespace

Value Renderer::evaluate(const Node& node) {
  using enum Node::Kind;
  if (node.kind == absent) return {};
  const Visit visit(*this, node);
  const std::vector<Node>& parts = node.children;
  switch (node.kind) {
    case constant: return node.value;
    case variable: return look_up(node.name);
    case list:
    case tuple:
    case dict: return evaluate_collection(node);
    case attribute:
    case item:
    case slice: return evaluate_subscript(node);
    case call:
    case filter:
    case test: return evaluate_call(node);
    case sign:
    case binary: return evaluate_operator(node);
    case comparison: return evaluate_comparison(node);
    case negation: return !evaluate(parts[0]).is_true();
    case conjunction:
    case disjunction: {
      Value left = evaluate(parts[0]);
      const bool short_circuits = left.is_true() == (node.kind == disjunction);
      return short_circuits ? std::move(left) : evaluate(parts[1]);
    }
    case choice: return evaluate(evaluate(parts[1]).is_true() ? parts[0] : parts[2]);
    case captured: {
      const Scope scope(*this, scope_);
      return capture(parts[0]);
    }
    default: fail("a statement stands for an expression");
  }
}

Value Renderer::evaluate_collection(const Node& node) {
  Items items;
  for (const Node& child : node.children) items.push_back(evaluate(child));
  if (node.kind != Node::Kind::dict) {
    return {std::move(items), node.kind == Node::Kind::list ? ListKind::list : ListKind::tuple};
  }
  Members members;
  for (size_t i = 0; i < items.size(); i += 2) {
    budget_.spend(members.size() * (items[i].bytes() / kBytesPerStep));
    set_member(members, std::move(items[i]), std::move(items[i + 1]));
  }
  return members;
}

Value Renderer::evaluate_subscript(const Node& node) {
  const Value object = evaluate(node.children[0]);
  if (object.is<String>()) {
    budget_.spend(object.text().size() / 8);  // its characters are counted one by one
  } else if (object.list() == nullptr || node.kind == Node::Kind::slice) {
    budget_.spend_on(object);
  }
  if (node.kind == Node::Kind::attribute) return attribute_of(object, node.name);
  if (node.kind == Node::Kind::item) {
    const Value key = evaluate(node.children[1]);
    budget_.spend_on_all_of(key);
    return item_of(object, key);
  }
  std::array<Value, 3> bounds;
  for (size_t i = 0; i < bounds.size(); ++i) {
    const Node& bound = node.children[i + 1];
    bounds.at(i) = bound.kind == Node::Kind::absent ? None{} : evaluate(bound);
  }
  return slice_of(object, bounds[0], bounds[1], bounds[2]);
}

Value Renderer::evaluate_operator(const Node& node) {
  const Value left = evaluate(node.children[0]);
  if (node.kind == Node::Kind::sign) {
    if (!left.is_number()) raise_type_error(left, "cannot have a sign");
    return calculate("*", left, int64_t{node.name == "-" ? -1 : 1});
  }
  Value result = calculate(node.name, left, evaluate(node.children[1]));
  budget_.spend_on(result);
  return result;
}

Value Renderer::evaluate_comparison(const Node& node) {
  Value left = evaluate(node.children[0]);
  for (const Node& link : std::span(node.children).subspan(1)) {
    Value right = evaluate(link.children[0]);
    const bool is_search = link.name.ends_with("in");
    if (is_search && right.dict() != nullptr) {
      budget_.spend(right.dict()->members.size() * (left.bytes() / kBytesPerStep));
    } else {
      budget_.spend_on_all_of(is_search || right.bytes() < left.bytes() ? right : left);
    }
    if (!compare(link.name, left, right)) return false;
    left = std::move(right);
  }
  return true;
}

Arguments Renderer::evaluate_arguments(const Node& call) {
  Arguments arguments;
  for (const Node& argument : std::span(call.children).subspan(1)) {
    if (argument.kind == Node::Kind::keyword) {
      arguments.keywords.emplace_back(literal(argument.name), evaluate(argument.children[0]));
    } else if (argument.kind == Node::Kind::unpacking) {
      const Value packed = evaluate(argument.children[0]);
      budget_.spend_on(packed);
      if (argument.name == "*") {
        const std::shared_ptr<const List> list = packed.iterate();
        std::ranges::copy(list->items, std::back_inserter(arguments.positional));
      } else if (const Dict* dict = packed.dict()) {
        for (const auto& [key, value] : dict->members)
          arguments.keywords.emplace_back(std::string(key.text()), value);
      } else {
        raise_type_error(packed, "cannot follow **");
      }
    } else {
      arguments.positional.push_back(evaluate(argument));
    }
  }
  return arguments;
}

Value Renderer::evaluate_call(const Node& node) {
  const Node& first = node.children[0];
  const bool is_method = node.kind == Node::Kind::call && first.kind == Node::Kind::attribute;
  Value subject = evaluate(is_method ? first.children[0] : first);
  const Arguments arguments = evaluate_arguments(node);
  if (node.kind == Node::Kind::test) return apply_test(node.name, subject, arguments, budget_);
  if (const auto* macro = subject.get<Macro>();
      macro && node.kind == Node::Kind::call && !is_method) {
    return call_macro(*macro, arguments);
  }
  for (const Value& argument : arguments.positional) budget_.spend_on(argument);
  for (const auto& keyword : arguments.keywords) budget_.spend_on(keyword.second);
  if (node.kind == Node::Kind::filter) return apply_filter(node.name, subject, arguments, budget_);
  Value result;
  if (is_method) {
    if (subject.list() != nullptr) budget_.spend_on_all_of(subject);
    result = call_method(subject, first.name, arguments);
  } else if (const auto* builtin = subject.get<Builtin>()) {
    result = call_global(builtin->name, arguments);
  } else {
    raise_type_error(subject, "cannot be called");
  }
  budget_.spend_on(subject);
  budget_.spend_on(result);
  return result;
}

Value Renderer::call_global(std::string_view name, const Arguments& arguments) {
  if (name == "raise_exception") raise("{}", to_string(arguments.get(0, "message")).text);
  if (name == "strftime_now")
    return formatted_time(std::string(arguments.get(0, "format").text()), now_);
  if (name == "range") return range_of(arguments.positional);
  if (name != "namespace" && name != "dict") raise("a method must be called where it is named");
  Members members;
  if (!arguments.positional.empty()) {
    if (arguments.positional[0].dict() == nullptr)
      raise_type_error(arguments.positional[0], "is no dict");
    members = arguments.positional[0].dict()->members;
  }
  budget_.spend(arguments.keywords.size() * (members.size() + arguments.keywords.size()));
  for (const auto& [key, value] : arguments.keywords) set_member(members, key, value);
  if (name == "dict") return members;
  return Namespace{&namespaces_.emplace_back(std::move(members))};
}

}  // namespace grappe::jinja
