// Wraps nlohmann::json with a limit on nesting, and with errors that name the input.
#include "base/json.h"

#include "base/text.h"

namespace grappe {
namespace {

// The library copies and prints values recursively, so the depth is checked before parsing.
bool nests_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      if (letter == '\\') ++i;
    } else if (letter == '[' || letter == '{') {
      if (++depth > kMaxJsonDepth) return true;
    } else if (letter == ']' || letter == '}') {
      --depth;
    }
  }
  return false;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  if (nests_too_deep(text)) reject("{} nests deeper than {} levels", origin, kMaxJsonDepth);
  try {
    return Json::parse(without_byte_order_mark(text));
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    reject("{} is not valid JSON: {:.200}", origin, what.substr(what.find("] ") + 2));
  }
}

std::string to_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

const Json& member(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

std::vector<std::string> differences(const Json& before, const Json& now) {
  std::vector<std::string> found;
  for (const auto& [key, old] : before.items()) {
    if (member(now, key) == old) continue;
    found.push_back(
        fmt::format("{} was {}, and is now {}", key, to_text(old), to_text(member(now, key))));
  }
  return found;
}

}  // namespace grappe
