// Holds a conversation in one form, whatever form its record had, and converts its messages to the
// values that a chat template expects.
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
  jinja::Value arguments{};      // an object, a string that is not JSON, or Undefined
  std::string arguments_text{};  // set if the record had the arguments as a string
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

// Templates differ in what they expect of a message. The most common form has every flag false.
struct MessageForm {
  bool repeats_reasoning = false;  // under each of kReasoningKeys
  bool has_text_arguments = false;
  bool has_null_content = false;  // beside tool calls, in place of ""
  bool has_content_parts = false;
};

// Returns the forms that make a difference for these messages, the most common first.
std::vector<MessageForm> forms_of(std::span<const Message> messages);

// The value refers to the message's strings.
jinja::Value to_value(const Message& message, std::string_view role, const MessageForm& form);

}  // namespace grappe
