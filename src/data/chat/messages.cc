// Maps the many spellings of roles, keys and tool calls in data sets to one Message type.

#include "data/chat/messages.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "data/jinja/printing.h"
#include "data/jinja/strings.h"

namespace grappe {
namespace {

using jinja::literal;
using jinja::Value;

constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kRoleNames = {{
    {"human", "user"},
    {"prompter", "user"},
    {"gpt", "assistant"},
    {"chatgpt", "assistant"},
    {"model", "assistant"},
    {"bot", "assistant"},
    {"ai", "assistant"},
    {"function_call", "assistant"},
    {"observation", "tool"},
    {"function", "tool"},
    {"function_response", "tool"},
    {"tool_response", "tool"},
}};
constexpr std::array<std::string_view, 7> kRoles = {
    "system", "developer", "user", "assistant", "tool", "ipython", "environment"};
// Different trainers use these keys to say whether a message is trained on.
constexpr std::array<std::string_view, 5> kWeightKeys = {"weight", "train", "training", "loss",
                                                         "loss_mask"};
constexpr std::array<std::string_view, 6> kMessageKeys = {"role",  "from",       "content",
                                                          "value", "tool_calls", "function_call"};

bool is_among(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

const Value& either(const Value& object, std::string_view key, std::string_view other_key) {
  return object[key].is_missing() ? object[other_key] : object[key];
}

std::string role_of(const std::string& name) {
  for (const auto& [alias, role] : kRoleNames) {
    if (name == alias) return std::string(role);
  }
  // An unknown role could be the assistant's, whose turns would then silently not be trained on.
  if (!is_among(kRoles, name))
    reject_record("has the role \"{}\". Call it system, user, assistant or tool", name);
  return name;
}

std::string text_of_parts(const jinja::Items& parts) {
  std::string text;
  for (const Value& part : parts) {
    const Value& words = part.is<jinja::String>() ? part : part["text"];
    const Value& type = part["type"];
    const bool is_text = !type.is<jinja::String>() || type.text().ends_with("text");
    if (!is_text || !words.is<jinja::String>()) {
      reject_record("has a part of the type {}, and Grappe handles text alone",
                    is_text ? part.type_name() : type.text());
    }
    text += words.text();
  }
  return text;
}

std::string text_of_content(const Value& content, std::string_view role) {
  if (content.is_missing()) return "";
  if (content.is<jinja::String>()) return std::string(content.text());
  if (const jinja::List* parts = content.list()) {
    const auto is_part = [](const Value& part) { return part["text"].is<jinja::String>(); };
    if (role != "tool" || std::ranges::all_of(parts->items, is_part))
      return text_of_parts(parts->items);
  }
  return jinja::to_json(content);  // a number, or a tool's result
}

ToolCall read_call(const Value& call, JsonParser& json) {
  const Value& function = call["function"].dict() ? call["function"] : call;
  if (!function["name"].is<jinja::String>()) reject_record("has a tool call without a name");
  ToolCall read{.id = call["id"],
                .name = std::string(function["name"].text()),
                .arguments = either(function, "arguments", "parameters")};
  if (read.arguments.is<jinja::String>()) {
    read.arguments_text = jinja::strip(read.arguments.text());
    const Value parsed = json.parse_nested(read.arguments_text);
    if (parsed.dict() || read.arguments_text.empty()) read.arguments = parsed;
  }
  return read;
}

void read_calls(const Value& given, JsonParser& json, std::vector<ToolCall>& calls) {
  const Value value = nested_value(given, "its tool calls", json);
  if (value.is_missing()) return;
  if (!value.list()) return calls.push_back(read_call(value, json));
  for (const Value& call : value.list()->items)
    calls.push_back(read_call(nested_value(call, "its tool calls", json), json));
}

bool has_training_weight(const Value& message) {
  bool wanted = true;
  for (const std::string_view key : kWeightKeys) {
    if (message[key].is_missing()) continue;
    const std::optional<bool> flag = as_flag(message[key]);
    if (!flag) {
      reject_record("has \"{}\": {}. A turn is trained whole or not at all, so write 1 or 0", key,
                    jinja::to_json(message[key]));
    }
    wanted = wanted && *flag;
  }
  for (const std::string_view key : {"train_detail", "training_detail"}) {
    if (message[key].is_true())
      reject_record("has \"{}\", but a turn is trained whole or not at all", key);
  }
  return wanted;
}

Message read_message(const Value& value, JsonParser& json) {
  const Value& speaker = either(value, "role", "from");
  if (!speaker.is<jinja::String>())
    reject_record(R"(needs a "role" and a "content", or a "from" and a "value")");
  const std::string name = to_lower(std::string(jinja::strip(speaker.text())));
  Message message{.role = role_of(name)};
  const Value& content = either(value, "content", "value");
  if (name == "function_call") {
    read_calls(content, json, message.calls);
  } else {
    message.content = text_of_content(content, message.role);
  }
  read_calls(either(value, "tool_calls", "function_call"), json, message.calls);

  for (const auto& [key, member] : value.dict()->members) {
    const std::string_view word = key.text();
    if (member.is_missing() || is_among(kMessageKeys, word) || is_among(kWeightKeys, word))
      continue;
    const auto* reasoning = std::ranges::find(kReasoningKeys, word);
    if (reasoning == kReasoningKeys.end()) {
      message.others.emplace_back(key, member);
    } else if (message.reasoning.empty()) {
      message.reasoning = text_of_content(member, message.role);
      message.reasoning_key = *reasoning;
    }
  }
  // An empty message with only unknown keys probably has its text under one of them.
  if (message.is_empty() && value["content"].is<jinja::Undefined>() &&
      value["value"].is<jinja::Undefined>() && !message.others.empty()) {
    reject_record(R"(has "{}", but no "content")", message.others.front().first.text());
  }
  message.is_trained =
      message.role == "assistant" && has_training_weight(value) && !message.is_empty();
  return message;
}

}  // namespace

Value nested_value(const Value& value, std::string_view field, JsonParser& json) {
  if (!value.is<jinja::String>()) return value;
  const std::string_view text = jinja::strip(value.text());
  if (text.empty() || text == "null") return {};
  Value parsed = json.parse_nested(text);
  if (parsed.is_missing()) {
    const bool is_python_repr = text.starts_with("[{'") || text.starts_with("{'");
    reject_record("has a string that is not a JSON list or object for {}{}", field,
                  is_python_repr ? ". It is Python's own notation: write it with json.dumps" : "");
  }
  return parsed;
}

bool holds_messages(const Value& value, JsonParser& json) {
  Value list = value;
  if (value.is<jinja::String>()) {
    const std::string_view text = jinja::strip(value.text(), jinja::Side::left);
    if (!text.starts_with('[')) return false;
    if (text.starts_with("[{'role':") || text.starts_with("[{'from':") ||
        text.starts_with("[{'content':")) {
      return true;  // nested_value then rejects it, and says how to fix it
    }
    list = json.parse_nested(text);
  }
  return list.list() && !list.list()->items.empty() &&
         !either(list.list()->items.front(), "role", "from").is_missing();
}

std::optional<bool> as_flag(const Value& value) {
  if (value.is_number() && (value.number() == 0 || value.number() == 1)) return value.is_true();
  if (!value.is<jinja::String>()) return {};
  const std::string word = to_lower(std::string(jinja::strip(value.text())));
  if (word == "true" || word == "1" || word == "1.0") return true;
  if (word == "false" || word == "0" || word == "0.0") return false;
  return {};
}

std::vector<Message> read_messages(const Value& list, std::string_view field, JsonParser& json) {
  const Value value = nested_value(list, fmt::format("\"{}\"", field), json);
  if (value.is_missing()) return {};
  if (!value.list()) reject_record("\"{}\" must be a list of messages", field);
  std::vector<Message> messages;
  for (const Value& item : value.list()->items) {
    try {
      messages.push_back(read_message(item, json));
    } catch (const RecordError& error) {
      reject_record("message {} of \"{}\" {}", messages.size() + 1, field, error.what());
    }
  }
  return messages;
}

Value read_tools(const Value& tools, std::string_view field, JsonParser& json) {
  const std::string quoted = fmt::format("\"{}\"", field);
  const Value value = nested_value(tools, quoted, json);
  if (!value.is_true()) return jinja::None();
  jinja::Items wrapped;
  for (const Value& item : value.list() ? value.list()->items : jinja::Items(1, value)) {
    const Value tool = nested_value(item, quoted, json);
    if (!tool.dict()) reject_record("{} must be a list of objects", quoted);
    const bool is_bare = tool["function"].is_missing() && tool["type"].is_missing();
    wrapped.push_back(is_bare ? jinja::Members{{literal("type"), literal("function")},
                                               {literal("function"), tool}}
                              : tool);
  }
  return wrapped;
}

}  // namespace grappe
