// Reads lists of messages and tools, in OpenAI's form and in ShareGPT's. Throws RecordError.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "data/chat/conversation.h"
#include "data/read/json_parser.h"

namespace grappe {

// The value itself, or the list or object that a string holds as JSON. Undefined for a blank one.
jinja::Value nested_value(const jinja::Value& value, std::string_view field, JsonParser& json);

// Whether it is a list of messages, or a string that holds one.
bool holds_messages(const jinja::Value& value, JsonParser& json);

// True, false, 1 or 0, also as the text of a table's cell.
std::optional<bool> as_flag(const jinja::Value& value);

// The assistant's are marked as trained, unless they say otherwise or are empty.
std::vector<Message> read_messages(const jinja::Value& list, std::string_view field,
                                   JsonParser& json);

// As transformers hands them to a template: each with a type and a function. None for no tools.
jinja::Value read_tools(const jinja::Value& tools, std::string_view field, JsonParser& json);

}  // namespace grappe
