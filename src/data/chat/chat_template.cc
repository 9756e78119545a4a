// A trial conversation is rendered once, to learn what the template writes around an answer.

#include "data/chat/chat_template.h"

#include <algorithm>
#include <unordered_map>

namespace grappe {
namespace {

using jinja::literal;

jinja::Template parse_template(const std::string& source, const std::string& origin) {
  try {
    return jinja::Template(source);
  } catch (const jinja::TemplateError& error) {
    reject("the chat template of {}: {}", origin, error.what());
  }
}

// Some templates fail without a tool.
jinja::Members trial_tools() {
  const jinja::Value parameters = jinja::Members{{literal("type"), literal("object")},
                                                 {literal("properties"), jinja::Members()}};
  const jinja::Value function = jinja::Members{{literal("name"), literal("f")},
                                               {literal("description"), literal("f")},
                                               {literal("parameters"), parameters}};
  const jinja::Value tool =
      jinja::Members{{literal("type"), literal("function")}, {literal("function"), function}};
  return {{literal("tools"), jinja::Items(1, tool)}};
}

}  // namespace

size_t common_prefix_size(std::string_view left, std::string_view right) {
  return static_cast<size_t>(std::ranges::mismatch(left, right).in1 - left.begin());
}

ChatTemplate::ChatTemplate(ChatFormat format)
    : format_(std::move(format)),
      template_(parse_template(format_.source, format_.origin)),
      knows_developer_(format_.source.find("developer") != std::string::npos) {
  if (!format_.tool_use_source.empty())
    tool_use_template_ = parse_template(format_.tool_use_source, format_.origin);
  const std::time_t time = format_.time;
  gmtime_r(&time, &time_);

  std::string first_error;
  for (const jinja::Members& variables : {jinja::Members(), trial_tools()}) {
    for (const bool has_content_parts : {false, true}) {
      try {
        frame_ = find_frame(variables, {.has_content_parts = has_content_parts});
        return;
      } catch (const jinja::TemplateError& error) {
        if (first_error.empty()) first_error = error.what();
      }
    }
  }
  reject("the chat template of {} cannot render a question and its answer: {}", format_.origin,
         first_error);
}

ChatTemplate::Frame ChatTemplate::find_frame(const jinja::Members& variables,
                                             const MessageForm& form) const {
  const std::vector<Message> messages = {{.role = "user", .content = "Trial question"},
                                         {.role = "assistant", .content = "Trial answer"}};
  const std::span question = std::span(messages).first(1);
  const std::string asked = render(question, variables, form).text;
  const std::string prompted = render(question, variables, form, true).text;
  const ChatText answered = render(messages, variables, form);
  const size_t answer = answered.text.rfind(messages[1].content);
  if (answer == std::string::npos) jinja::raise("it leaves out the answer");

  // Without the generation prompt, some templates end on another token, which may begin with the
  // same characters as that prompt.
  const std::string_view all = answered.text;
  const jinja::TextSpan answer_turn = answered.turns[1];
  const size_t turn_begin =
      answer_turn.size() > 0 ? answer_turn.begin : common_prefix_size(asked, all);
  const size_t turn = std::min(answer, turn_begin);
  const size_t prompt =
      prompted.starts_with(all.substr(0, turn)) ? turn : common_prefix_size(asked, prompted);
  return {.generation_prompt = prompted.substr(prompt),
          .before_answer = std::string(all.substr(turn, answer - turn)),
          .after_answer = std::string(all.substr(answer + messages[1].content.size()))};
}

ChatText ChatTemplate::render(std::span<const Message> messages, const jinja::Members& variables,
                              const MessageForm& form, bool adds_generation_prompt) const {
  jinja::Items items;
  std::unordered_map<const jinja::Dict*, size_t> index_of;
  for (const Message& message : messages) {
    const bool is_system = message.role == "developer" && !knows_developer_;
    items.push_back(to_value(message, is_system ? "system" : std::string_view(message.role), form));
    index_of[items.back().dict()] = items.size() - 1;
  }
  jinja::Members all = {{literal("tools"), jinja::None()}, {literal("documents"), jinja::None()}};
  for (const auto& [name, token] : format_.special_tokens)
    all.emplace_back(literal(name), literal(token));
  for (const auto& [name, value] : variables) jinja::set_member(all, name, value);
  jinja::set_member(all, literal("messages"), std::move(items));
  jinja::set_member(all, literal("add_generation_prompt"), adds_generation_prompt);

  const bool has_tools = !all.front().second.is_missing();
  const jinja::Template& chosen = has_tools && tool_use_template_ ? *tool_use_template_ : template_;
  jinja::Rendering rendering = chosen.render(all, time_);
  ChatText chat{.text = std::move(rendering.text),
                .generations = std::move(rendering.generations),
                .turns = std::vector<jinja::TextSpan>(messages.size()),
                .marks_generations = chosen.marks_generations()};
  // Keep each message's longest span. Other loops only search the messages, and write little or
  // nothing.
  for (const auto& [item, span] : rendering.passes) {
    const auto found = index_of.find(item);
    if (found != index_of.end() && span.size() > chat.turns[found->second].size())
      chat.turns[found->second] = span;
  }
  return chat;
}

}  // namespace grappe
