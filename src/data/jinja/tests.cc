// Implements Jinja's tests, as in `x is defined`.

#include <array>

#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"
#include "data/jinja/strings.h"

namespace grappe::jinja {
namespace {

std::optional<bool> test_type(std::string_view name, const Value& value) {
  if (name == "defined") return !value.is<Undefined>();
  if (name == "undefined") return value.is<Undefined>();
  if (name == "none") return value.is<None>();
  if (name == "string") return value.is<String>();
  if (name == "mapping") return value.dict() != nullptr;
  if (name == "boolean") return value.is<bool>();
  if (name == "true") return value.is<bool>() && value.is_true();
  if (name == "false") return value.is<bool>() && !value.is_true();
  if (name == "integer") return value.is<int64_t>() || value.is<LongInteger>();
  if (name == "float") return value.is<double>();
  if (name == "number") return value.is_number() || value.is<LongInteger>();
  if (name == "callable") return value.is<Macro>() || value.is<Builtin>() || value.is<Undefined>();
  if (name == "escaped") return value.is<String>() && value.get<String>()->is_markup;
  const bool has_items = value.is<String>() || value.dict() != nullptr || value.is<Undefined>();
  if (name == "iterable") return has_items || value.list() != nullptr;
  if (name == "sequence")
    return has_items || (value.list() && value.list()->kind <= ListKind::range);
  return {};
}

bool is_same(const Value& left, const Value& right) {
  if (left.list() != nullptr) return left.list() == right.list();
  if (left.dict() != nullptr) return left.dict() == right.dict();
  return left.type_name() == right.type_name() && !left.is<Undefined>() && left == right;
}

}  // namespace

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments,
                Budget& budget) {
  if (const auto result = test_type(name, subject)) return *result;
  const Value other = arguments.get(0, "other", Undefined{});
  budget.spend_on_all_of(other);
  if (name == "sameas") return is_same(subject, other);
  if (name == "odd" || name == "even") {
    return calculate("%", subject, int64_t{2}).is_true() == (name == "odd");
  }
  if (name == "divisibleby") return !calculate("%", subject, other).is_true();
  if (name == "lower" || name == "upper") {
    budget.spend_on_all_of(subject);
    const String string = to_string(subject);
    const bool is_lower = lower(string.text) == string.text;
    const bool is_upper = upper(string.text) == string.text;
    return is_lower != is_upper && is_lower == (name == "lower");
  }
  constexpr std::array<std::array<std::string_view, 3>, 7> kComparisons{{{"==", "eq", "equalto"},
                                                                         {"!=", "ne", "ne"},
                                                                         {"<", "lt", "lessthan"},
                                                                         {"<=", "le", "le"},
                                                                         {">", "gt", "greaterthan"},
                                                                         {">=", "ge", "ge"},
                                                                         {"in", "in", "in"}}};
  for (const auto& [symbol, short_name, long_name] : kComparisons) {
    if (name == symbol || name == short_name || name == long_name)
      return compare(symbol, subject, other);
  }
  raise("there is no test named '{}'", name);
}

}  // namespace grappe::jinja
