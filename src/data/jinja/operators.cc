// Arithmetic follows Python's rules, except that an integer beyond 64 bits is an error.

#include "data/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "data/jinja/builtins.h"
#include "data/jinja/printing.h"
#include "data/jinja/strings.h"

namespace grappe::jinja {
namespace {

bool is_indexable(const Value& value) {
  return value.list() != nullptr && value.list()->kind <= ListKind::range;
}

int64_t integer_result(std::string_view symbol, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflows = false;
  if (symbol == "+") {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (symbol == "-") {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (symbol == "*") {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (symbol == "**") {
    if (right == 0) return 1;
    const int64_t root = integer_result("**", left, right / 2);
    return integer_result("*", integer_result("*", root, root), right % 2 == 1 ? left : 1);
  } else if (right == -1) {
    return symbol == "%" ? 0 : integer_result("-", 0, left);
  } else {  // Python rounds the quotient down
    const bool adjusts = left % right != 0 && (left < 0) != (right < 0);
    if (symbol == "%") return left % right + (adjusts ? right : 0);
    return left / right - (adjusts ? 1 : 0);
  }
  if (overflows) raise("an integer grew beyond the limit of 64 bits");
  return result;
}

Value number_result(std::string_view symbol, const Value& left, const Value& right) {
  const double first = left.number();
  const double second = right.number();
  if ((symbol[0] == '/' || symbol == "%") && second == 0) raise("division by zero");
  const bool are_integers = !left.is<double>() && !right.is<double>();
  const bool gives_integer = symbol != "/" && (symbol != "**" || second >= 0);
  if (are_integers && gives_integer) {
    return integer_result(symbol, left.integer(), right.integer());
  }
  if (symbol == "+") return first + second;
  if (symbol == "-") return first - second;
  if (symbol == "*") return first * second;
  if (symbol == "/") return first / second;
  if (symbol == "**") return std::pow(first, second);
  if (symbol == "//") return std::floor(first / second);
  const double rest = std::fmod(first, second);
  return rest != 0 && (rest < 0) != (second < 0) ? rest + second : rest;
}

Value joined(const String& left, const String& right) {
  const bool is_markup = left.is_markup || right.is_markup;
  std::string text;
  text.reserve(left.text.size() + right.text.size());
  for (const String* part : {&left, &right}) {
    if (is_markup && !part->is_markup) {
      text += escape_html(part->text);
    } else {
      text += part->text;
    }
  }
  return is_markup ? markup(std::move(text)) : Value(std::move(text));
}

Value repeated(const Value& value, int64_t count) {
  const auto times = value.is_true() ? static_cast<size_t>(std::max<int64_t>(count, 0)) : 0;
  check_size(times);
  check_size(times * (value.bytes() - sizeof(Value)));
  if (value.is<String>()) {
    std::string text;
    for (size_t i = 0; i < times; ++i) text += value.text();
    return text;
  }
  Items items;
  const List& list = *value.list();
  for (size_t i = 0; i < times; ++i)
    items.insert(items.end(), list.items.begin(), list.items.end());
  return {std::move(items), list.kind};
}

bool contains(const Value& container, const Value& element) {
  if (container.is<String>())
    return find_text(container.text(), element.text()) != std::string::npos;
  if (container.dict() != nullptr) {
    if (element.dict() != nullptr || (element.list() && element.list()->kind == ListKind::list)) {
      raise_type_error(element, "cannot be a key");
    }
    return find_member(container.dict()->members, element) != nullptr;
  }
  const auto list = container.iterate();
  return std::ranges::find(list->items, element) != list->items.end();
}

Value loop_attribute(const Loop& loop, std::string_view name) {
  const Items& items = loop.items->items;
  const auto index = static_cast<int64_t>(loop.index);
  const int64_t left = std::ssize(items) - index;
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "first") return index == 0;
  if (name == "last") return left == 1;
  if (name == "length") return int64_t{std::ssize(items)};
  if (name == "revindex") return left;
  if (name == "revindex0") return left - 1;
  if (name == "previtem" && index > 0) return items[loop.index - 1];
  if (name == "nextitem" && left > 1) return items[loop.index + 1];
  if (name == "depth" || name == "depth0") return int64_t{name == "depth" ? 1 : 0};
  return {};
}

// Returns Undefined if there is no such member.
Value member_of(const Value& object, const Value& key) {
  const Members* members = object.dict() != nullptr ? &object.dict()->members : nullptr;
  if (const auto* space = object.get<Namespace>()) members = space->members;
  if (const Value* found = members != nullptr ? find_member(*members, key) : nullptr) return *found;
  if (object.is<Loop>() && key.is<String>()) return loop_attribute(*object.get<Loop>(), key.text());
  if (object.is<Undefined>()) raise_type_error(object, "has no members");
  return {};
}

// The indexes that a slice picks from `size` elements.
std::vector<size_t> slice_indexes(int64_t size, const Value& start, const Value& stop,
                                  int64_t step) {
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (given.is<None>()) return fallback;
    const int64_t index = given.integer() < 0 ? given.integer() + size : given.integer();
    return step > 0 ? std::clamp<int64_t>(index, 0, size)
                    : std::clamp<int64_t>(index, -1, size - 1);
  };
  const int64_t end = bound(stop, step > 0 ? size : -1);
  const int64_t begin = bound(start, step > 0 ? 0 : size - 1);
  std::vector<size_t> indexes;
  for (int64_t i = begin; step > 0 ? i < end : i > end; i += step) {
    indexes.push_back(static_cast<size_t>(i));
  }
  return indexes;
}

}  // namespace

Value calculate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") {
    std::string text;
    append_text(text, left);
    append_text(text, right);
    return text;
  }
  if (symbol == "+" && left.is<String>() && right.is<String>()) {
    return joined(*left.get<String>(), *right.get<String>());
  }
  if (left.is_number() && right.is_number()) return number_result(symbol, left, right);
  if (symbol == "+" && is_indexable(left) && is_indexable(right) &&
      left.list()->kind == right.list()->kind && left.list()->kind != ListKind::range) {
    Items items = left.list()->items;
    items.insert(items.end(), right.list()->items.begin(), right.list()->items.end());
    return {std::move(items), left.list()->kind};
  }
  if (symbol == "*" && (left.is<String>() || is_indexable(left)))
    return repeated(left, right.integer());
  if (symbol == "*" && (right.is<String>() || is_indexable(right)))
    return repeated(right, left.integer());
  if (symbol == "%" && left.is<String>()) {
    const bool is_tuple = right.list() != nullptr && right.list()->kind == ListKind::tuple;
    return percent_format(left.text(), is_tuple ? right.list()->items : Items{right});
  }
  if (right.is<Undefined>()) raise_type_error(right, fmt::format("cannot be used with {}", symbol));
  raise_type_error(left,
                   fmt::format("and a {} cannot be combined with {}", right.type_name(), symbol));
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return left == right;
  if (symbol == "!=") return left != right;
  if (symbol == "in") return contains(right, left);
  if (symbol == "not in") return !contains(right, left);
  const bool holds_strictly = symbol[0] == '<' ? is_less(left, right) : is_less(right, left);
  return holds_strictly || (symbol.ends_with('=') && left == right);
}

Value attribute_of(const Value& object, std::string_view name) {
  if (has_method(object, name)) return Builtin{name};
  // The sandbox hides the methods that change a dict, and with them members of those names.
  const bool is_hidden =
      object.dict() != nullptr && (name == "update" || name == "pop" || name == "clear");
  Value found = is_hidden ? Value() : member_of(object, literal(name));
  return found.is<Undefined>() ? Undefined{name} : std::move(found);
}

Value item_of(const Value& object, const Value& key) {
  const bool is_index = key.is<int64_t>() || key.is<bool>();
  if (is_index && (is_indexable(object) || object.is<String>())) {
    const int64_t size = object.length();
    const int64_t index = key.integer() < 0 ? key.integer() + size : key.integer();
    if (index < 0 || index >= size) return {};
    if (object.is<String>()) return slice_of(object, index, index + 1, None{});
    return object.list()->items[static_cast<size_t>(index)];
  }
  Value found = member_of(object, key);
  if (!found.is<Undefined>() || !key.is<String>()) return found;
  if (has_method(object, key.text())) return Builtin{};
  return Undefined{key.get<String>()->owner ? std::string_view() : key.text()};
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  constexpr int64_t kMaxStride = std::numeric_limits<int32_t>::max();
  const int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -kMaxStride, kMaxStride);
  if (stride == 0) raise("a slice's step cannot be zero");
  if (object.is<String>()) {
    const auto characters = characters_of(object.text());
    std::string text;
    for (const size_t i : slice_indexes(std::ssize(characters), start, stop, stride)) {
      text += characters[i];
    }
    return text;
  }
  if (!is_indexable(object)) raise_type_error(object, "cannot be sliced");
  Items items;
  for (const size_t i : slice_indexes(object.length(), start, stop, stride)) {
    items.push_back(object.list()->items[i]);
  }
  return {std::move(items), object.list()->kind};
}

}  // namespace grappe::jinja
