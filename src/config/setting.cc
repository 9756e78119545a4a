// Also parses the strings that stand for numbers, such as "10m", "500M" and "3%".
#include "config/setting.h"

#include <charconv>
#include <cmath>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "config/listen_address.h"
#include "config/store_url.h"

namespace grappe {
namespace {

// Parses "90s", "10m", "1.5h" or "1h30m" into seconds.
std::optional<double> parse_duration(std::string_view text) {
  double seconds = 0;
  const char* at = text.data();
  const char* end = at + text.size();
  while (at != end) {
    double amount = 0;
    const auto [unit, error] = std::from_chars(at, end, amount, std::chars_format::fixed);
    if (error != std::errc() || unit == end || amount < 0) return std::nullopt;
    switch (*unit) {
      case 's': seconds += amount; break;
      case 'm': seconds += amount * 60; break;
      case 'h': seconds += amount * 3600; break;
      case 'd': seconds += amount * 86400; break;
      default: return std::nullopt;
    }
    at = unit + 1;
  }
  return seconds > 0 && std::isfinite(seconds) ? std::optional(seconds) : std::nullopt;
}

// The last character of `text` is a unit.
std::optional<double> number_before_unit(std::string_view text) {
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.data(), &text.back(), number, std::chars_format::fixed);
  if (error != std::errc() || end != &text.back() || !(number >= 0)) return std::nullopt;
  return number;
}

std::optional<double> finite_number(const toml::node& node) {
  const auto value = node.is_number() ? node.value<double>() : std::nullopt;
  return value && std::isfinite(*value) ? value : std::nullopt;
}

// Also accepts a float with a whole value, such as 1e6.
std::optional<int64_t> whole_number(const toml::node& node) {
  if (node.is_integer()) return node.value<int64_t>();
  const auto value = finite_number(node);
  if (!value || std::abs(*value) > 0x1p53 || std::trunc(*value) != *value) return std::nullopt;
  return static_cast<int64_t>(*value);
}

}  // namespace

std::string place_of(const toml::node& node) {
  const toml::source_region& source = node.source();
  if (!source.path) return "the run file";
  if (source.path->starts_with("--set ")) return *source.path;
  return fmt::format("{}:{}", *source.path, source.begin.line);
}

std::string Setting::written() const {
  std::ostringstream given;
  given << toml::toml_formatter(node_, toml::format_flags::allow_unicode_strings);
  return given.str();
}

void Setting::expected(std::string_view what) const {
  std::string given = node_.is_table() ? "a table" : written();
  if (node_.is_floating_point()) given = fmt::format("{:#}", node_.value_or(0.0));  // shortest form
  reject("{}: {} must be {}, not {:.80}", place_of(node_), key_, what, given);
}

bool Setting::is(std::string_view word) const { return node_.value<std::string_view>() == word; }

bool Setting::boolean() const {
  if (!node_.is_boolean()) expected("true or false");
  return node_.value_or(false);
}

int64_t Setting::integer(int64_t min, int64_t max) const {
  const auto value = whole_number(node_);
  if (!value || *value < min || *value > max) {
    expected(fmt::format("a whole number from {} to {}", min, max));
  }
  return *value;
}

std::vector<int64_t> Setting::integers(int64_t min, int64_t max) const {
  if (node_.is_number()) return {integer(min, max)};
  if (!node_.is_array()) expected("a list of whole numbers, such as [10, 20]");
  std::vector<int64_t> values;
  for (const Setting& item : list(node_.as_array()->size()))
    values.push_back(item.integer(min, max));
  return values;
}

std::optional<int> Setting::count_or(std::string_view word, int max) const {
  if (is(word)) return std::nullopt;
  const auto value = whole_number(node_);
  if (!value || *value < 1 || *value > max) {
    expected(fmt::format("\"{}\" or a whole number from 1 to {}", word, max));
  }
  return static_cast<int>(*value);
}

double Setting::non_negative() const {
  const auto value = finite_number(node_);
  if (!value || *value < 0) expected("a number that is 0 or more");
  return *value;
}

std::optional<double> Setting::non_negative_or_auto() const {
  if (is("auto")) return std::nullopt;
  const auto value = finite_number(node_);
  if (!value || *value < 0) expected("\"auto\" or a number that is 0 or more");
  return value;
}

int64_t Setting::large_count() const {
  constexpr std::string_view kUnits = "kmbt";
  const std::string text = to_lower(node_.value_or(std::string()));
  const size_t unit = text.empty() ? std::string::npos : kUnits.find(text.back());
  double count = finite_number(node_).value_or(0);
  if (unit != std::string::npos)
    count = number_before_unit(text).value_or(0) * std::pow(1000, unit + 1);
  if (count < 1 || count > 1e18) expected(R"(a count, such as 2000000, "500M", "10B" or "1.5T")");
  return std::llround(count);
}

std::optional<double> Setting::percentage() const {
  if (whole_number(node_)) return std::nullopt;
  const std::string text = node_.value_or(std::string());
  const std::optional<double> percent =
      text.ends_with('%') ? number_before_unit(text) : std::nullopt;
  if (!percent || *percent > 100)
    expected(R"("auto", a number of steps, or a percentage such as "3%")");
  return *percent / 100;
}

std::pair<int64_t, double> Setting::step_or_share(int64_t max_step) const {
  if (const auto step = whole_number(node_); step && *step >= 1 && *step <= max_step)
    return {*step, 0};
  const std::string text = node_.value_or(std::string());
  const double percent = text.ends_with('%') ? number_before_unit(text).value_or(0) : 0;
  if (percent <= 0 || percent >= 100)
    expected(R"(a step from 1 on, or a percentage between "0%" and "100%", such as "80%")");
  return {0, percent / 100};
}

double Setting::positive() const {
  const auto value = finite_number(node_);
  if (!value || *value <= 0) expected("a number above 0");
  return *value;
}

double Setting::limit() const {
  if (is("none")) return 0;
  const auto value = finite_number(node_);
  if (!value || *value <= 0) expected("\"none\" or a number above 0");
  return *value;
}

double Setting::fraction() const {
  const auto value = finite_number(node_);
  if (!value || *value < 0 || *value >= 1) expected("a number that is 0 or more, and below 1");
  return *value;
}

std::string Setting::text() const {
  std::string value = node_.value_or(std::string());
  if (value.empty()) expected("a text in quotes");
  return value;
}

std::vector<std::string> Setting::texts() const {
  if (node_.is_string()) return {text()};
  if (!node_.is_array()) expected("a list of paths, such as [\"corpus/*.txt\"]");
  std::vector<std::string> values;
  for (const Setting& item : list(node_.as_array()->size())) values.push_back(item.text());
  return values;
}

std::vector<std::string> Setting::names(std::string_view what) const {
  if (!node_.is_string() && (!node_.is_array() || node_.as_array()->empty())) expected(what);
  return texts();
}

DataSource Setting::data_source(bool takes_weight) const {
  const toml::table* table = node_.as_table();
  if (table == nullptr) return {{text()}};
  DataSource source;
  for (const auto& [word, node] : *table) {
    const Setting value(node, fmt::format("{} in {}", word.str(), key_));
    if (word == "path") {
      source.paths = value.texts();
    } else if (word == "field") {
      source.field = value.text();
    } else if (word == "weight" && takes_weight) {
      source.weight = value.positive();
    } else if (word == "name" && !takes_weight) {
      source.name = value.text();
    } else {
      reject("{}: unknown key {} in {}. It takes path{} and field", place_of(node), word.str(),
             key_, takes_weight ? ", weight" : ", name");
    }
  }
  if (source.paths.empty()) reject("{}: {} needs a path", place_of(node_), key_);
  return source;
}

std::vector<DataSource> Setting::data_sources(bool takes_weights) const {
  if (node_.is_string() || node_.is_table()) return {data_source(takes_weights)};
  if (!node_.is_array()) expected("a list of paths, such as [\"corpus/*.txt\"]");
  std::vector<DataSource> sources;
  for (const Setting& item : list(node_.as_array()->size())) {
    sources.push_back(item.data_source(takes_weights));
    if ((sources.back().weight > 0) == (sources.front().weight > 0)) continue;
    reject("{}: some entries of {} have a weight. Give each one: {{ path = \"...\", weight = 1 }}",
           place_of(item.node_), key_);
  }
  return sources;
}

std::vector<Setting> Setting::list(size_t size) const {
  const toml::array* array = node_.as_array();
  if (array == nullptr || array->size() != size) expected(fmt::format("a list of {}", size));
  std::vector<Setting> items;
  for (const toml::node& item : *array) items.emplace_back(item, "each of " + key_);
  return items;
}

Interval Setting::interval() const {
  if (const auto steps = whole_number(node_); steps && *steps >= 1) return {.steps = *steps};
  if (const auto seconds = parse_duration(node_.value_or(std::string_view()))) {
    return {.seconds = *seconds};
  }
  expected("\"auto\", a number of steps, or a duration such as \"30s\", \"10m\" or \"2h\"");
}

StoreAddress Setting::store_address() const {
  if (is("embedded")) return {};
  const std::string_view url = node_.value_or(std::string_view());
  // Checked first, since the error below would print the credentials.
  if (url.find('@') != std::string_view::npos)
    reject("{} takes no credentials. Put them in a file, and name it in cluster.credentials", key_);
  if (const auto address = parse_store_url(url)) return *address;
  expected(R"("embedded", or a URL such as "etcd://host:2379,host:2379"; etcds:// for TLS)");
}

ListenAddress Setting::listen_address() const {
  if (is("auto")) return {};
  if (is("none")) return {.host = ""};
  const std::string text = node_.is_integer() ? written() : node_.value_or(std::string());
  if (const auto address = parse_listen_address(text)) return *address;
  expected(R"("auto", "none", a port, or an address such as "0.0.0.0:9470")");
}

std::string Setting::http_url() const {
  std::string url = node_.value_or(std::string());
  // Checked first, since the error below would print the credentials.
  if (url.find('@') != std::string::npos)
    reject("{} takes no credentials. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD",
           key_);
  while (url.ends_with('/')) url.pop_back();
  const bool is_http = url.starts_with("http://") || url.starts_with("https://");
  if (!is_http || url.find_first_of(" #?") != std::string::npos)
    expected(R"("none", or a server's URL such as "http://host:5000")");
  return url;
}

std::string Setting::table_as_json() const {
  if (!node_.is_table()) expected("a table");
  std::ostringstream json;
  json << toml::json_formatter(node_);
  return json.str();
}

size_t Setting::index_among(std::span<const std::string_view> names, bool or_auto) const {
  std::vector<std::string> quoted;
  if (or_auto) quoted.emplace_back("\"auto\"");
  for (size_t i = 0; i < names.size(); ++i) {
    if (is(names[i])) return i;
    quoted.push_back(fmt::format("\"{}\"", names[i]));
  }
  expected("one of " + join(quoted, ", "));
}

}  // namespace grappe
