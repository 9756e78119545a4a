// Messages become dicts in OpenAI's layout, with the variations that a MessageForm selects.

#include "data/chat/conversation.h"

#include <algorithm>

#include "data/jinja/printing.h"
#include "data/jinja/strings.h"

namespace grappe {
namespace {

using jinja::literal;

jinja::Value arguments_value(const ToolCall& call, const MessageForm& form) {
  const bool is_absent = call.arguments.is_missing();
  if (!form.has_text_arguments) return is_absent ? jinja::Members() : call.arguments;
  if (!call.arguments_text.empty()) return literal(call.arguments_text);
  return is_absent ? literal("{}") : jinja::to_json(call.arguments);
}

jinja::Value call_value(const ToolCall& call, const MessageForm& form) {
  jinja::Members members;
  if (!call.id.is_missing()) members.emplace_back(literal("id"), call.id);
  members.emplace_back(literal("type"), literal("function"));
  members.emplace_back(literal("function"),
                       jinja::Members{{literal("name"), literal(call.name)},
                                      {literal("arguments"), arguments_value(call, form)}});
  return members;
}

jinja::Value content_value(const Message& message, const MessageForm& form) {
  if (form.has_null_content && message.content.empty() && !message.calls.empty())
    return jinja::None();
  if (!form.has_content_parts) return literal(message.content);
  const jinja::Value part = jinja::Members{{literal("type"), literal("text")},
                                           {literal("text"), literal(message.content)}};
  return jinja::Items(1, part);
}

}  // namespace

bool Message::is_empty() const {
  return calls.empty() && jinja::strip(content).empty() && jinja::strip(reasoning).empty();
}

std::vector<MessageForm> forms_of(std::span<const Message> messages) {
  std::vector<MessageForm> forms(1);
  const auto vary = [&](bool MessageForm::*choice, auto matters) {
    if (std::ranges::none_of(messages, matters)) return;
    for (MessageForm form : std::vector(forms)) {
      form.*choice = true;
      forms.push_back(form);
    }
  };
  vary(&MessageForm::repeats_reasoning, [](const Message& m) { return !m.reasoning.empty(); });
  vary(&MessageForm::has_text_arguments, [](const Message& m) { return !m.calls.empty(); });
  vary(&MessageForm::has_null_content,
       [](const Message& m) { return !m.calls.empty() && m.content.empty(); });
  vary(&MessageForm::has_content_parts, [](const Message&) { return true; });
  return forms;
}

jinja::Value to_value(const Message& message, std::string_view role, const MessageForm& form) {
  jinja::Members members = {{literal("role"), literal(role)},
                            {literal("content"), content_value(message, form)}};
  for (const std::string_view key : kReasoningKeys) {
    if (!message.reasoning.empty() && (form.repeats_reasoning || key == message.reasoning_key))
      members.emplace_back(literal(key), literal(message.reasoning));
  }
  if (!message.calls.empty()) {
    jinja::Items calls;
    for (const ToolCall& call : message.calls) calls.push_back(call_value(call, form));
    members.emplace_back(literal("tool_calls"), std::move(calls));
  }
  members.insert(members.end(), message.others.begin(), message.others.end());
  return members;
}

}  // namespace grappe
