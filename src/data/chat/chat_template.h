// Renders a conversation with a model's chat template, as transformers' apply_chat_template does.
#pragma once

#include <ctime>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/chat/conversation.h"
#include "data/jinja/template.h"

namespace grappe {

struct ChatFormat {
  std::string source{};           // empty where the model has no template
  std::string tool_use_source{};  // for conversations with tools, where a model has a second one
  std::string origin{};           // for error messages
  std::map<std::string, std::string> special_tokens{};  // bos_token, eos_token and the like
  int64_t time = 0;  // what strftime_now formats, in seconds since 1970
};

struct ChatText {
  std::string text;
  std::vector<jinja::TextSpan> generations;
  // The text that the template's loop wrote for each message. It is empty if no loop visited it.
  std::vector<jinja::TextSpan> turns;
  bool marks_generations = false;
};

// Several threads may render at once.
class ChatTemplate {
 public:
  // Rejects a template that cannot be parsed, or that cannot render a question and its answer.
  explicit ChatTemplate(ChatFormat format);

  // Throws jinja::TemplateError.
  ChatText render(std::span<const Message> messages, const jinja::Members& variables,
                  const MessageForm& form, bool adds_generation_prompt = false) const;

  const ChatFormat& format() const { return format_; }

  // The text that the template writes around an answer, found by rendering a trial conversation.
  struct Frame {
    std::string generation_prompt;
    std::string before_answer;
    std::string after_answer;  // of the last turn
  };
  const Frame& frame() const { return frame_; }

 private:
  Frame find_frame(const jinja::Members& variables, const MessageForm& form) const;

  ChatFormat format_;
  jinja::Template template_;
  bool knows_developer_;  // otherwise that role is the system's, as in OpenAI's API
  std::optional<jinja::Template> tool_use_template_;
  std::tm time_{};
  Frame frame_;
};

size_t common_prefix_size(std::string_view left, std::string_view right);

}  // namespace grappe
