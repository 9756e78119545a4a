// Reads lists of messages and tools, in OpenAI's form and in ShareGPT's. These functions throw
// RecordError.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "data/chat/conversation.h"
#include "data/read/json_parser.h"

namespace grappe {

// Returns the value itself, or the list or object that a string holds as JSON. A blank string gives
// Undefined.
jinja::Value nested_value(const jinja::Value& value, std::string_view field, JsonParser& json);

// Whether it is a list of messages, or a string that holds one.
bool holds_messages(const jinja::Value& value, JsonParser& json);

// Accepts true, false, 1 or 0, also as the text of a table's cell.
std::optional<bool> as_flag(const jinja::Value& value);

// The assistant's messages are marked as trained, unless they are empty or have a weight of 0.
std::vector<Message> read_messages(const jinja::Value& list, std::string_view field,
                                   JsonParser& json);

// Returns the tools as transformers passes them to a template, each with a type and a function, or
// None if there are no tools.
jinja::Value read_tools(const jinja::Value& tools, std::string_view field, JsonParser& json);

}  // namespace grappe
