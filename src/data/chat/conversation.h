// A conversation, whichever form its record had, and the values that a chat template gets for it.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/jinja/value.h"

namespace grappe {

// Model families differ in what they call an assistant's reasoning.
inline constexpr std::array<std::string_view, 3> kReasoningKeys = {"reasoning_content", "thinking",
                                                                   "reasoning"};

struct ToolCall {
  jinja::Value id{};  // or Undefined
  std::string name{};
  jinja::Value arguments{};      // an object, a string that is no JSON, or Undefined
  std::string arguments_text{};  // where the record had them as a string
};

struct Message {
  std::string role{};
  std::string content{};
  std::string reasoning{};
  std::string_view reasoning_key = kReasoningKeys[0];
  std::vector<ToolCall> calls{};
  jinja::Members others{};  // such as name and tool_call_id
  bool is_trained = false;

  bool is_empty() const;
};

struct Conversation {
  std::vector<Message> messages{};
  jinja::Members variables{};  // tools, documents, and the record's chat_template_kwargs
};

// Templates differ in what they expect of a message. All false is the commonest form.
struct MessageForm {
  bool repeats_reasoning = false;  // under each of its names
  bool has_text_arguments = false;
  bool has_null_content = false;  // beside tool calls, in place of ""
  bool has_content_parts = false;
};

// Those that differ for these messages, the commonest first.
std::vector<MessageForm> forms_of(std::span<const Message> messages);

// The value refers to the message's strings.
jinja::Value to_value(const Message& message, const MessageForm& form);

}  // namespace grappe
