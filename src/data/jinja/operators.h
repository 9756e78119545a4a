// Evaluates operators, attributes and subscripts as jinja2's sandbox does.
#pragma once

#include <string_view>

#include "data/jinja/value.h"

namespace grappe::jinja {

// `symbol` is one of + - * / // % ** ~.
Value calculate(std::string_view symbol, const Value& left, const Value& right);
// `symbol` is a comparison operator, "in" or "not in".
bool compare(std::string_view symbol, const Value& left, const Value& right);

// `object.name` prefers a method, and `object[key]` a member. `name` must outlive the result.
Value attribute_of(const Value& object, std::string_view name);
Value item_of(const Value& object, const Value& key);
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace grappe::jinja
