// Each getter checks the type and the range of its value, and logs what it has read.
#include "models/config_reader.h"

namespace grappe {

const Json& ConfigReader::value(std::string_view key) const {
  if (log_ != nullptr) log_->keys.emplace(key);
  return member(object_, key);
}

template <class T>
T ConfigReader::recorded(std::string_view key, T result) const {
  if (log_ != nullptr && records_values_) log_->values[key] = result;
  return result;
}

ConfigReader ConfigReader::unrecorded() const {
  ConfigReader reader = *this;
  reader.records_values_ = false;
  return reader;
}

ConfigReader ConfigReader::table(std::string_view key) const {
  if (has(key) && !value(key).is_object()) refuse(key, "it must be a table");
  ConfigReader reader(value(key), origin_);
  reader.prefix_ = fmt::format("{}{}.", prefix_, key);
  return reader;
}

void ConfigReader::refuse(std::string_view key, std::string_view why) const {
  if (!has(key)) reject("{}: {}{} is missing: {}", origin_, prefix_, key, why);
  reject("{}: {}{} = {:.100} is not supported: {}{}", origin_, prefix_, key, to_text(value(key)),
         why, member(defaults_, key) == value(key) ? ". That value is the family's default" : "");
}

void ConfigReader::refuse_if_set(std::string_view key, std::string_view why) const {
  if (has(key)) refuse(key, why);
}

void ConfigReader::require(std::string_view key, const Json& supported) const {
  if (has(key) && value(key) != supported)
    refuse(key, fmt::format("Grappe computes only {}", to_text(supported)));
}

int64_t ConfigReader::count(std::string_view key, int64_t most,
                            std::optional<int64_t> fallback) const {
  if (!has(key) && fallback) return recorded(key, *fallback);
  const Json& given = value(key);
  if (!given.is_number_integer() || given.get<int64_t>() < 1 || given.get<int64_t>() > most)
    refuse(key, fmt::format("it must be a whole number from 1 to {}", most));
  return recorded(key, given.get<int64_t>());
}

int64_t ConfigReader::count_from_zero(std::string_view key, int64_t most) const {
  return has(key) && value(key) != 0 ? count(key, most) : recorded(key, int64_t{0});
}

Json ConfigReader::list(std::string_view key) const {
  if (has(key) && !value(key).is_array()) refuse(key, "it must be a list");
  return recorded(key, has(key) ? value(key) : Json::array());
}

double ConfigReader::positive(std::string_view key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return recorded(key, *fallback);
  const Json& given = value(key);
  if (!given.is_number() || given.get<double>() <= 0) refuse(key, "it must be a number above 0");
  return recorded(key, given.get<double>());
}

bool ConfigReader::flag(std::string_view key, bool fallback) const {
  if (has(key) && !value(key).is_boolean()) refuse(key, "it must be true or false");
  return recorded(key, member_or(object_, key, fallback));
}

std::string ConfigReader::text(std::string_view key, const std::string& fallback) const {
  if (has(key) && !value(key).is_string()) refuse(key, "it must be a text");
  return member_or(object_, key, fallback);
}

}  // namespace grappe
