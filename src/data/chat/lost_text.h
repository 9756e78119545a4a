// Detects text that a chat template left out. A template may trim text, escape it, and move its
// reasoning without losing it.
#pragma once

#include <string_view>

#include "data/chat/conversation.h"

namespace grappe {

// Whether `rendered` contains the text, including any reasoning between <think> and </think>.
bool shows_text(std::string_view rendered, std::string_view text);

// Returns the part of the text after its reasoning, or all of it if it has none.
std::string_view without_reasoning(std::string_view text);

enum class CallsShown {
  yes,
  no,
  unknown  // a call has no argument to look for, and its name is not there
};

CallsShown shows_calls(std::string_view rendered, std::span<const ToolCall> calls);

bool shows_tools(std::string_view rendered, const jinja::Value& tools);

// Whether the template printed a list or a dict in Python's notation, where it expected a string.
bool shows_python_values(std::string_view rendered, const Message& message,
                         const MessageForm& form);

}  // namespace grappe
