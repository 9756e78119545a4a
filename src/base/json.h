// Parses, prints and reads JSON values. Malformed input is reported as an InputError.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace grappe {

using Json = nlohmann::json;

constexpr int kMaxJsonDepth = 64;
constexpr int64_t kMaxJsonBytes = 256'000'000;

// `origin` names the text in errors.
Json parse_json(std::string_view text, std::string_view origin);
// Prints on one line. Bytes that are not UTF-8, which a path may contain, become U+FFFD.
std::string to_text(const Json& value);

// Returns the member, or null if it is absent or `object` is not an object.
const Json& member(const Json& object, std::string_view key);

template <class T>
T member_or(const Json& object, std::string_view key, T fallback) {
  const Json& value = member(object, key);
  return value.is_null() ? std::move(fallback) : value.get<T>();
}

// Runs `read`, and reports a missing or mistyped member as bad input that names `origin`.
template <class Read>
auto reading_json(std::string_view origin, const Read& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    reject("{} is malformed: {}", origin, error.what());
  }
}

// Describes each changed value as "KEY was A, and is now B".
std::vector<std::string> differences(const Json& before, const Json& now);

}  // namespace grappe

// An absent value is null.
template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<T>& value) {
    value.reset();
    if (!in.is_null()) value = in.template get<T>();
  }
};
