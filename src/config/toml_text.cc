// Wraps toml++, and adds a hint for Windows paths, whose backslashes it reads as escapes.
#include "config/toml_text.h"

#include "base/encoding.h"
#include "base/error.h"

namespace grappe {

constexpr int kMaxDotsInLine = 256;

// The library bounds the nesting of values, but recurses once for each part of a dotted key.
void check_key_depth(std::string_view text, const std::string& origin) {
  int dots = 0;
  for (const char letter : text) {
    if (letter == '\n' || letter == ',' || letter == '=') dots = 0;
    if (letter == '.' && ++dots > kMaxDotsInLine) {
      reject("{}: a key has more than {} parts", origin, kMaxDotsInLine);
    }
  }
}

toml::table parse_toml(std::string_view text, const std::string& origin) {
  const std::string converted = wide_encoding(text) != nullptr ? to_utf8(text, origin) : "";
  if (!converted.empty()) text = converted;
  check_key_depth(text, origin);
  try {
    return toml::parse(text, std::string_view(origin));
  } catch (const toml::parse_error& error) {
    const bool is_escape_error = error.description().find("escape sequence") != std::string::npos ||
                                 error.description().find("unicode scalar") != std::string::npos;
    reject("{}:{}: not valid TOML: {}{}", origin, error.source().begin.line, error.description(),
           is_escape_error ? ". Write paths with /, not with \\" : "");
  }
}

}  // namespace grappe
