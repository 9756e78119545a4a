// Turns a text or a conversation into a model's prompt. Any thread may call it.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/chat/chat_template.h"
#include "data/tokenizer/tokenizer.h"
#include "interop/model_description.h"

namespace grappe {

// What it cannot turn into a prompt, it rejects.
class Prompter {
 public:
  explicit Prompter(const ModelDescription& model);

  std::vector<int32_t> ids_of(std::string_view text);
  // With the template's prompt for the assistant's turn.
  std::vector<int32_t> ids_of(std::span<const Message> messages,
                              const jinja::Members& variables = {});
  void require_template() const;

  // Only its const members are for other threads.
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const ModelDescription& model() const { return model_; }

 private:
  std::string render(std::span<const Message> messages, const jinja::Members& variables) const;

  const ModelDescription& model_;
  std::mutex mutex_;  // guards encoding
  Tokenizer tokenizer_;
  std::optional<ChatTemplate> template_;
  std::string template_problem_;
};

void check_prompt_ids(std::span<const int32_t> ids, const ModelDescription& model);

}  // namespace grappe
