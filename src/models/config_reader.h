// Typed access to one object of a config.json. Null counts as absent, and errors name the key.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/json.h"

namespace grappe {

class ConfigReader {
 public:
  // Records what has been read, so that a family need not list its keys anywhere else.
  struct Log {
    std::set<std::string> keys{};
    // The results of the getters below but for text(), with their fallbacks applied.
    Json values = Json::object();
  };

  ConfigReader(const Json& object, std::string origin, Log* log = nullptr)
      : object_(object), origin_(std::move(origin)), log_(log) {}

  // An error says so when it is about one of these values, which the user may never have written.
  void set_defaults(Json defaults) { defaults_ = std::move(defaults); }
  // A reader that logs keys but not values, for settings that a resumed run may change.
  ConfigReader unrecorded() const;
  ConfigReader table(std::string_view key) const;

  const Json& value(std::string_view key) const;
  bool has(std::string_view key) const { return !value(key).is_null(); }
  // Without a fallback the key is required.
  int64_t count(std::string_view key, int64_t most, std::optional<int64_t> fallback = {}) const;
  int64_t count_from_zero(std::string_view key, int64_t most) const;  // 0 if it is absent
  Json list(std::string_view key) const;                              // empty if it is absent
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, const std::string& fallback) const;

  // Makes a key valid that has no effect.
  void accept(std::string_view key) const { value(key); }
  // Refuses any value but `supported`.
  void require(std::string_view key, const Json& supported) const;
  void refuse_if_set(std::string_view key, std::string_view why) const;
  [[noreturn]] void refuse(std::string_view key, std::string_view why) const;

 private:
  template <class T>
  T recorded(std::string_view key, T result) const;

  const Json& object_;
  Json defaults_;
  std::string origin_;
  std::string prefix_;
  Log* log_;
  bool records_values_ = true;
};

}  // namespace grappe
