// Uses simdjson's On-Demand API, so fields that were not requested are never built.

#include "data/read/json_parser.h"

#include <simdjson.h>

#include <charconv>
#include <cmath>

#include "base/json.h"
#include "base/text.h"

namespace grappe {
namespace {

namespace ondemand = simdjson::ondemand;
using ondemand::json_type;

// simdjson supports neither NaN nor long integers, so scalars other than strings are parsed from
// their raw text.
jinja::Value read_scalar(std::string_view token) {
  token = token.substr(0, token.find_last_not_of(" \t\r\n") + 1);
  if (token == "null") return jinja::None();
  if (token == "true" || token == "false") return token == "true";
  if (const auto integer = parse_integer(token)) return *integer;
  double number = 0;
  const char* end = token.data() + token.size();
  const auto [parsed_to, error] = std::from_chars(token.data(), end, number);
  if (token.empty() || parsed_to != end) return {};
  if (token.find_first_not_of("-0123456789") == std::string_view::npos)
    return jinja::LongInteger{std::make_shared<const std::string>(token)};
  return error == std::errc() ? jinja::Value(number) : jinja::Value();
}

std::optional<json_type> type_of(ondemand::value& value) {
  json_type type = json_type::null;
  return value.type().get(type) == simdjson::SUCCESS ? std::optional(type) : std::nullopt;
}

// Avoids Value's string constructor, which applies the size limit of templates.
jinja::Value string_value(std::string_view text) {
  auto owner = std::make_shared<const std::string>(text);
  return jinja::String{.text = *owner, .owner = owner};
}

jinja::Value read_value(ondemand::value value, int depth) {
  const std::optional<json_type> type = type_of(value);
  if (type == json_type::string) {
    std::string_view text;
    return value.get(text) == simdjson::SUCCESS ? string_value(text) : jinja::Value();
  }
  if (type != json_type::array && type != json_type::object)
    return read_scalar(value.raw_json_token());
  if (depth == kMaxJsonDepth) return {};
  if (type == json_type::array) {
    jinja::Items items;
    for (const ondemand::value item : value.get_array())
      items.push_back(read_value(item, depth + 1));
    return items;
  }
  jinja::Members members;
  for (ondemand::field field : value.get_object()) {
    jinja::Value key = string_value(field.unescaped_key());
    jinja::set_member(members, std::move(key), read_value(field.value(), depth + 1));
  }
  return members;
}

std::optional<std::vector<int64_t>> read_numbers(ondemand::value list) {
  std::vector<int64_t> numbers;
  bool are_whole = true;
  for (ondemand::value item : list.get_array()) {
    if (item.get(numbers.emplace_back()) == simdjson::SUCCESS) continue;
    const jinja::Value other = read_scalar(item.raw_json_token());
    const auto whole = other.is_number() ? as_whole_number(other.number()) : std::nullopt;
    are_whole &= whole.has_value();
    numbers.back() = whole.value_or(0);
  }
  return are_whole ? std::optional(std::move(numbers)) : std::nullopt;
}

std::string_view kind_of(std::optional<json_type> type) {
  if (type == json_type::string) return "";
  if (type == json_type::array) return "a list";
  if (type == json_type::object) return "an object";
  if (type == json_type::null) return "null";
  return type == json_type::number ? "a number" : "no text";
}

void read_fields(ondemand::object object, const ReadOptions& options, Record& record) {
  for (ondemand::field field : object) {
    std::string_view key;
    if (field.unescaped_key().get(key) != simdjson::SUCCESS) continue;
    ondemand::value value = field.value();
    const std::optional<json_type> type = type_of(value);
    record.describe_field(key, kind_of(type));
    const std::string* name = options.field_of(key);
    if (name == nullptr || (*name != key && record.has(*name))) continue;
    if (type != json_type::array || !is_number_list(*name)) {
      record.fields[*name] = read_value(value, 1);
    } else if (auto numbers = read_numbers(value)) {
      record.number_lists[*name] = std::move(*numbers);
    } else {
      record.fields[*name] = {};
    }
  }
}

void check_end(ondemand::document& document) {
  if (document.current_location().error() != simdjson::OUT_OF_BOUNDS)
    throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
}

}  // namespace

struct JsonParser::State {
  ondemand::parser parser;
  std::string padded;

  ondemand::document open(std::string& text) {
    text.reserve(text.size() + simdjson::SIMDJSON_PADDING);
    return parser.iterate(std::string_view(text), text.capacity());
  }
};

JsonParser::JsonParser() : state_(std::make_unique<State>()) {}
JsonParser::~JsonParser() = default;

void JsonParser::parse(Record& record, const ReadOptions& options) {
  if (record.json.empty()) return;
  try {
    ondemand::document document = state_->open(record.json);
    if (record.json.front() == '"') {
      record.document = std::string_view(document.get_string());
    } else if (record.json.front() == '{') {
      read_fields(document.get_object(), options, record);
    } else {
      record.problem = R"(a record must be a JSON object, such as {"text": "..."})";
      return;
    }
    check_end(document);
  } catch (const simdjson::simdjson_error& error) {
    record.problem = error.error() == simdjson::UTF8_ERROR
                         ? std::string(kNotUtf8)
                         : fmt::format("not valid JSON: {}", error.what());
    while (record.problem.ends_with('.')) record.problem.pop_back();
  } catch (const jinja::TemplateError& limit) {
    record.problem = limit.what();
  }
}

jinja::Value JsonParser::parse_nested(std::string_view text) {
  try {
    ondemand::document document = state_->open(state_->padded.assign(text));
    jinja::Value value = read_value(document.get_value(), 0);
    check_end(document);
    return value;
  } catch (const simdjson::simdjson_error&) {
    return {};
  }
}

}  // namespace grappe
