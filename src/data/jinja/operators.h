// Operators, attributes and subscripts, as jinja2's sandbox evaluates them.
#pragma once

#include <string_view>

#include "data/jinja/value.h"

namespace grappe::jinja {

Value calculate(std::string_view symbol, const Value& left,
                const Value& right);                                           // + - * / // % ** ~
bool compare(std::string_view symbol, const Value& left, const Value& right);  // also in, not in

// `object.name` prefers a method, and `object[key]` a member. `name` outlives the result.
Value attribute_of(const Value& object, std::string_view name);
Value item_of(const Value& object, const Value& key);
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace grappe::jinja
