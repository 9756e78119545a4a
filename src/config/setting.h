// Typed, validated access to the values of a TOML file.
#pragma once

#include <toml++/toml.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "config/run_config.h"

namespace grappe {

// One value of a TOML file. Each accessor returns it as one type, or throws an InputError with its
// location, its key and what was expected.
class Setting {
 public:
  Setting(const toml::node& node, std::string key) : node_(node), key_(std::move(key)) {}

  bool is(std::string_view word) const;
  bool boolean() const;
  int64_t integer(int64_t min, int64_t max) const;
  // Also accepts a single number.
  std::vector<int64_t> integers(int64_t min, int64_t max) const;
  // A positive integer, or nullopt if the value is `word`.
  std::optional<int> count_or(std::string_view word, int max) const;
  double non_negative() const;
  std::optional<double> non_negative_or_auto() const;
  int64_t large_count() const;               // also accepts "500M" or "1.5B"
  std::optional<double> percentage() const;  // "3%" gives 0.03, and an integer gives nullopt
  // A step above 0, or a share between 0 and 1 for a percentage. The other of the two is 0.
  std::pair<int64_t, double> step_or_share(int64_t max_step) const;
  double positive() const;
  double limit() const;     // above 0, or 0 for "none"
  double fraction() const;  // in [0, 1)
  std::string text() const;
  std::vector<std::string> texts() const;  // also accepts a single string
  // Like texts(), but not empty. `what` says in an error what is expected.
  std::vector<std::string> names(std::string_view what) const;
  std::vector<DataSource> data_sources(bool takes_weights) const;
  std::vector<Setting> list(size_t size) const;
  Interval interval() const;
  StoreAddress store_address() const;
  ListenAddress listen_address() const;
  std::string http_url() const;  // without a slash at its end

  std::string table_as_json() const;
  // The value in TOML syntax.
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

// The location of a value: "run.toml:12", or the --set argument that gave it.
std::string place_of(const toml::node& node);

}  // namespace grappe
