#pragma once

#include <toml++/toml.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/run_config.h"

namespace grappe {

// One value of a TOML file. Each accessor returns it as a type, or rejects it with its place, its
// key and what was expected.
class Setting {
 public:
  Setting(const toml::node& node, std::string key) : node_(node), key_(std::move(key)) {}

  bool is(std::string_view word) const;
  bool boolean() const;
  int64_t integer(int64_t least, int64_t most) const;
  std::vector<int64_t> integers(int64_t least, int64_t most) const;  // one counts as a list of one
  // A positive number, or nothing for `word`.
  std::optional<int> count_or(std::string_view word, int most) const;
  double non_negative() const;
  std::optional<double> non_negative_or_auto() const;
  int64_t large_count() const;               // also as "500M" or "1.5B"
  std::optional<double> percentage() const;  // "3%" as 0.03; nothing for a whole number
  double positive() const;
  double limit() const;     // above 0, or 0 for "none"
  double fraction() const;  // in [0, 1)
  std::string text() const;
  std::vector<std::string> texts() const;  // one text counts as a list of one
  std::vector<std::string> names() const;  // likewise, and at least one
  std::vector<DataSource> data_sources(bool takes_weights) const;
  std::vector<Setting> list(size_t size) const;
  Interval interval() const;
  StoreAddress store_address() const;
  ListenAddress listen_address() const;

  std::string table_as_json() const;
  std::string written() const;

  // `names` are in the order of the enumerators.
  template <class Enum>
  Enum choice(std::span<const std::string_view> names) const {
    return static_cast<Enum>(index_among(names, false));
  }
  template <class Enum>
  std::optional<Enum> choice_or_auto(std::span<const std::string_view> names) const {
    if (is("auto")) return std::nullopt;
    return static_cast<Enum>(index_among(names, true));
  }

  [[noreturn]] void expected(std::string_view what) const;

 private:
  DataSource data_source(bool takes_weight) const;
  size_t index_among(std::span<const std::string_view> names, bool or_auto) const;

  const toml::node& node_;
  std::string key_;
};

// "run.toml:12", or the --set argument that gave the value.
std::string place_of(const toml::node& node);

}  // namespace grappe
