// Parses TOML text, and reports a syntax error as an InputError with its line.
#pragma once

#include <toml++/toml.h>

#include <string>
#include <string_view>

namespace grappe {

// Throws InputError if a dotted key has so many parts that parsing it could overflow the stack.
void check_key_depth(std::string_view text, const std::string& origin);
// Accepts UTF-8, UTF-16 and UTF-32. `origin` names the text in errors.
toml::table parse_toml(std::string_view text, const std::string& origin);

}  // namespace grappe
