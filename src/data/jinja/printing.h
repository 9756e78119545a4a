// Prints values as text, byte for byte as Python's str, repr and json.dumps do.
#pragma once

#include <optional>
#include <string>

#include "data/jinja/value.h"

namespace grappe::jinja {

void append_text(std::string& output, const Value& value);  // str()
void append_repr(std::string& output, const Value& value);
String to_string(const Value& value);  // a string stays as it is

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent{};
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

std::string to_json(const Value& value, const JsonStyle& style = {});

}  // namespace grappe::jinja
