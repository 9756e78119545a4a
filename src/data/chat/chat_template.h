// A model's chat template, called as transformers' apply_chat_template calls it.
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
  std::string origin{};           // for messages
  std::map<std::string, std::string> special_tokens{};  // bos_token, eos_token and the like
  int64_t time = 0;  // what strftime_now formats, in seconds since 1970
};

struct ChatText {
  std::string text;
  std::vector<jinja::TextSpan> generations;
  // What the template's loop wrote for each message. Empty where no loop went over it.
  std::vector<jinja::TextSpan> turns;
  bool marks_generations = false;
};

// Several threads may render at once.
class ChatTemplate {
 public:
  // Rejects a template that cannot be parsed, or that renders no question and answer.
  explicit ChatTemplate(ChatFormat format);

  // Throws jinja::TemplateError.
  ChatText render(std::span<const Message> messages, const jinja::Members& variables,
                  const MessageForm& form, bool adds_generation_prompt = false) const;

  const ChatFormat& format() const { return format_; }

  // What the template writes around an answer, as a trial conversation shows it.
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
  std::optional<jinja::Template> tool_use_template_;
  std::tm time_{};
  Frame frame_;
};

size_t common_prefix_size(std::string_view left, std::string_view right);

}  // namespace grappe
