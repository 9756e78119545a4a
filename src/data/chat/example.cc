// Handles lists of messages, Alpaca's and Dolly's instructions, and TRL's prompt and completion.

#include "data/chat/example.h"

#include <algorithm>

#include "base/text.h"
#include "data/chat/messages.h"
#include "data/jinja/printing.h"

namespace grappe {
namespace {

using jinja::literal;
using jinja::Value;

std::string joined_fields(const Record& record, std::span<const std::string> fields) {
  std::vector<std::string> texts;
  for (const std::string& field : fields) {
    if (std::string text = text_in(record, field); !text.empty()) texts.push_back(std::move(text));
  }
  return join(texts, "\n");
}

// Alpaca calls what the instruction is about its input, and Dolly its context.
std::string whole_instruction(const Record& record) {
  const std::vector<std::string> fields = {"instruction", "input", "context"};
  return joined_fields(record, fields);
}

Message answer_message(std::string text) {
  Message message{.role = "assistant", .content = std::move(text)};
  message.is_trained = !message.is_empty();
  return message;
}

Value nested_field(const Record& record, std::string_view field, JsonParser& json) {
  if (!record.has(field)) return {};
  if (record.find(field)->is<jinja::Undefined>()) reject_record("\"{}\" cannot be read", field);
  return nested_value(*record.find(field), fmt::format("\"{}\"", field), json);
}

// Adds the record's other fields that a template receives, such as its system prompt and tools.
Conversation conversation_of(std::vector<Message> messages, const Record& record,
                             JsonParser& json) {
  std::string system = text_in(record, "system");
  const auto is_same_system_message = [&](const Message& first) {
    return first.role == "system" && first.content == system;
  };
  if (!system.empty() && !messages.empty() && !is_same_system_message(messages[0])) {
    if (messages[0].role == "system") {
      reject_record("it has a \"system\" field and a system message that differ. Keep one of them");
    }
    messages.insert(messages.begin(), {.role = "system", .content = std::move(system)});
  }
  Conversation conversation{.messages = std::move(messages)};
  if (const Value more = nested_field(record, "chat_template_kwargs", json); more.dict())
    conversation.variables = more.dict()->members;
  const std::string_view tools = record.has("tools") ? "tools" : "functions";
  if (Value list = read_tools(nested_field(record, tools, json), tools, json); list.list())
    jinja::set_member(conversation.variables, literal("tools"), std::move(list));
  if (record.has("documents") && record.find("documents")->list())
    jinja::set_member(conversation.variables, literal("documents"), *record.find("documents"));
  return conversation;
}

std::vector<Message> messages_in(const Record& record, std::string_view field, JsonParser& json) {
  return read_messages(nested_field(record, field, json), field, json);
}

Example instruction_example(const Record& record, bool has_template, JsonParser& json) {
  std::vector<Message> messages;
  const Value history = nested_field(record, "history", json);
  for (const Value& pair : history.list() ? history.list()->items : jinja::Items()) {
    const auto is_text = [](const Value& item) { return item.is<jinja::String>(); };
    if (!pair.list() || pair.list()->items.size() != 2 ||
        !std::ranges::all_of(pair.list()->items, is_text)) {
      reject_record("\"history\" must be a list of pairs, each a question and its answer");
    }
    messages.push_back({.role = "user", .content = std::string(pair.list()->items[0].text())});
    messages.push_back(answer_message(std::string(pair.list()->items[1].text())));
  }
  std::string answer = text_in(record, record.has("output") ? "output" : "response");
  if (!has_template && messages.empty()) {
    const std::string system = text_in(record, "system");
    return Completion{system + (system.empty() ? "" : "\n") + whole_instruction(record) + "\n",
                      std::move(answer)};
  }
  messages.push_back({.role = "user", .content = whole_instruction(record)});
  messages.push_back(answer_message(std::move(answer)));
  return conversation_of(std::move(messages), record, json);
}

std::string plain_prompt(const Record& record, const FieldNames& names) {
  const bool has_input = record.find("input") != nullptr || record.find("context") != nullptr;
  const bool is_alpaca = names.prompt == std::vector<std::string>{"instruction"} && has_input &&
                         names.completion != "input" && names.completion != "context";
  return is_alpaca ? whole_instruction(record) + "\n" : joined_fields(record, names.prompt);
}

// In TRL's form, the prompt and the completion may each be a list of messages. Only the
// completion's messages are trained on.
Example completion_example(const Record& record, const FieldNames& names, JsonParser& json) {
  const auto is_chat = [&](const std::string& field) {
    return record.has(field) && holds_messages(*record.find(field), json);
  };
  const bool is_chat_prompt = names.prompt.size() == 1 && is_chat(names.prompt[0]);
  const bool is_chat_answer = is_chat(names.completion);
  const auto is_absent = [&](const std::string& field) { return record.find(field) == nullptr; };
  if (is_absent(names.completion) ||
      (!is_chat_answer && std::ranges::all_of(names.prompt, is_absent))) {
    reject_as_unanswered(record, names, RecordKind::completion);
  }
  if (!is_chat_prompt && !is_chat_answer)
    return Completion{plain_prompt(record, names), text_in(record, names.completion)};

  std::vector<Message> messages;
  if (is_chat_prompt) {
    messages = messages_in(record, names.prompt[0], json);
  } else if (std::string text = joined_fields(record, names.prompt); !text.empty()) {
    messages.push_back({.role = "user", .content = std::move(text)});
  }
  for (Message& message : messages) message.is_trained = false;
  std::vector<Message> answers =
      is_chat_answer ? messages_in(record, names.completion, json)
                     : std::vector{answer_message(text_in(record, names.completion))};
  // Preference data often repeats the prompt before each answer.
  const auto same = [](const Message& a, const Message& b) {
    return a.role == b.role && a.content == b.content;
  };
  if (const auto repeat = std::ranges::search(answers, messages, same); !repeat.empty()) {
    for (Message& message : std::span(answers.begin(), repeat.end())) message.is_trained = false;
    messages.clear();
  }
  std::ranges::move(answers, std::back_inserter(messages));
  return conversation_of(std::move(messages), record, json);
}

}  // namespace

Example example_of(const Record& record, RecordKind kind, const FieldNames& names,
                   bool has_template, JsonParser& json) {
  if (kind == RecordKind::completion) return completion_example(record, names, json);
  if (kind == RecordKind::instruction) return instruction_example(record, has_template, json);
  // The field that the run file names is used even if it holds no messages in this record.
  const bool is_named = !names.text.empty() && record.find(names.text) != nullptr;
  const std::optional<std::string_view> field =
      is_named ? names.text_field() : messages_field(record, names, json);
  if (!field || kind == RecordKind::preference) reject_as_unanswered(record, names, kind);
  return conversation_of(messages_in(record, *field, json), record, json);
}

}  // namespace grappe
