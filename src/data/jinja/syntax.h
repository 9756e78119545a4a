// Defines the syntax tree of a parsed template.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "data/jinja/value.h"

namespace grappe::jinja {

constexpr size_t kMaxTemplateBytes = 1'000'000;
constexpr int kMaxNesting = 200;  // of blocks, brackets and chained operators

struct Node {
  // Each kind's comment lists its children. An optional child that is left out has the kind
  // `absent`.
  enum class Kind {
    absent,
    constant,     // `value`
    variable,     // `name`
    list,         // items
    tuple,        // items
    dict,         // key, value, key, value...
    attribute,    // object; `name`
    item,         // object, index
    slice,        // object, start, stop, step
    call,         // function, arguments
    filter,       // subject, arguments; `name`
    test,         // subject, arguments; `name`
    keyword,      // value; `name`. An argument, or a macro's parameter with its default
    unpacking,    // the list after * or the dict after **, which is the `name`
    negation,     // operand
    sign,         // operand; `name`
    binary,       // left, right; `name`
    comparison,   // first operand, then a keyword for each operator and operand
    conjunction,  // left, right
    disjunction,  // left, right
    choice,       // value, condition, other value
    captured,     // body, whose output is the value

    sequence,    // statements
    print,       // value
    branches,    // condition, body, condition, body...
    loop,        // target, items, filter, body, else body
    assignment,  // target, value
    with,        // body, assignments
    macro,       // body, parameters; `name`
    call_block,  // macro named "caller", call
    generation,  // body
    break_loop,
    continue_loop,
  };

  Kind kind = Kind::absent;
  int line = 0;
  int height = 1;
  std::string_view name{};  // interned, so equal names have the same address
  Value value{};
  std::vector<Node> children{};
};

struct Syntax {
  std::deque<std::string> texts;  // what the nodes point into
  Node root;
};

void parse_template(std::string_view source, Syntax& syntax);

}  // namespace grappe::jinja
