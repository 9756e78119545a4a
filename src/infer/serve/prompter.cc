// A model whose template cannot be used still continues plain text.
#include "infer/serve/prompter.h"

#include "base/text.h"
#include "interop/tokenizer_files.h"
#include "io/system.h"

namespace grappe {

Prompter::Prompter(const ModelDescription& model)
    : model_(model), tokenizer_(Tokenizer::parse(model.tokenizer_json(), model.tokenizer_origin)) {
  ChatFormat format = chat_format_in(model.files);
  if (format.source.empty()) {
    template_problem_ = fmt::format(
        "{} has no chat template, so it can only continue text: use `grappe generate`, or "
        "/v1/completions. A run gets a template from data.chat_template",
        model.name);
    return;
  }
  format.origin = model.name;
  format.time = start_of_today();
  try {
    template_.emplace(std::move(format));
  } catch (const InputError& error) {
    template_problem_ = error.what();
  }
}

std::vector<int32_t> Prompter::ids_of(std::string_view text) {
  if (find_invalid_utf8(text)) reject("the prompt is not valid UTF-8");
  std::vector<int32_t> ids;
  const std::scoped_lock lock(mutex_);
  tokenizer_.encode(text, ids, {.end = false});
  // In training each document follows an end token, so an empty prompt starts from one.
  if (ids.empty()) ids.push_back(model_.text_encoding().end_id);
  check_prompt_ids(ids, model_);
  return ids;
}

void Prompter::require_template() const {
  if (!template_) throw InputError(template_problem_);
}

std::string Prompter::render(std::span<const Message> messages,
                             const jinja::Members& variables) const {
  require_template();
  std::string problem;
  for (const MessageForm& form : forms_of(messages)) {
    try {
      return template_.value().render(messages, variables, form, true).text;
    } catch (const jinja::TemplateError& error) {
      if (problem.empty()) problem = error.what();
    }
  }
  reject("the chat template of {} refuses this conversation: {}", model_.name, problem);
}

std::vector<int32_t> Prompter::ids_of(std::span<const Message> messages,
                                      const jinja::Members& variables) {
  const std::string text = render(messages, variables);
  if (find_invalid_utf8(text)) reject("the conversation is not valid UTF-8");
  const std::scoped_lock lock(mutex_);
  std::vector<int32_t> ids = tokenizer_.encode_with_spans(text, {});
  check_prompt_ids(ids, model_);
  return ids;
}

void check_prompt_ids(std::span<const int32_t> ids, const ModelDescription& model) {
  if (ids.empty()) reject("the prompt has no token");
  for (const int32_t id : ids) {
    if (id < 0 || id >= model.config.vocabulary) {
      reject("the prompt has the token id {}, outside the model's vocabulary of {}", id,
             model.config.vocabulary);
    }
  }
}

}  // namespace grappe
