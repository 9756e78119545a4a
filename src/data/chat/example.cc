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

bool are_alike(const Message& a, const Message& b) {
  const auto is_same_call = [](const ToolCall& x, const ToolCall& y) {
    return x.name == y.name &&
           jinja::to_string(x.arguments).text == jinja::to_string(y.arguments).text;
  };
  return a.role == b.role && a.content == b.content && a.reasoning == b.reasoning &&
         std::ranges::equal(a.calls, b.calls, is_same_call);
}

bool is_chat(const Record& record, std::string_view field, JsonParser& json) {
  return record.has(field) && holds_messages(*record.find(field), json);
}

std::vector<Message> prompt_messages(const Record& record, const FieldNames& names,
                                     JsonParser& json) {
  if (names.prompt.size() == 1 && is_chat(record, names.prompt[0], json))
    return messages_in(record, names.prompt[0], json);
  std::string text = joined_fields(record, names.prompt);
  if (text.empty()) return {};
  return {{.role = "user", .content = std::move(text)}};
}

// Only the answers are trained. Preference data often repeats the prompt before them.
std::vector<Message> joined_turns(std::vector<Message> prompt, std::vector<Message> answers) {
  if (const auto repeat = std::ranges::search(answers, prompt, are_alike); !repeat.empty()) {
    for (Message& message : std::span(answers.begin(), repeat.end())) message.is_trained = false;
    return answers;
  }
  for (Message& message : prompt) message.is_trained = false;
  std::ranges::move(answers, std::back_inserter(prompt));
  return prompt;
}

// In TRL's form, the prompt and the completion may each be a list of messages. Only the
// completion's messages are trained on.
Example completion_example(const Record& record, const FieldNames& names, JsonParser& json) {
  const bool is_chat_prompt = names.prompt.size() == 1 && is_chat(record, names.prompt[0], json);
  const bool is_chat_answer = is_chat(record, names.completion, json);
  const auto is_absent = [&](const std::string& field) { return record.find(field) == nullptr; };
  if (is_absent(names.completion) ||
      (!is_chat_answer && std::ranges::all_of(names.prompt, is_absent))) {
    reject_as_unanswered(record, names);
  }
  if (!is_chat_prompt && !is_chat_answer)
    return Completion{plain_prompt(record, names), text_in(record, names.completion)};

  return conversation_of(
      joined_turns(prompt_messages(record, names, json),
                   is_chat_answer ? messages_in(record, names.completion, json)
                                  : std::vector{answer_message(text_in(record, names.completion))}),
      record, json);
}

// An answer is a string, one message, or a list of messages.
std::vector<Message> answer_in(const Record& record, std::string_view field, JsonParser& json) {
  if (record.has(field) && record.find(field)->dict())
    return read_messages(jinja::Items(1, *record.find(field)), field, json);
  if (is_chat(record, field, json)) return messages_in(record, field, json);
  return {answer_message(text_in(record, field))};
}

// Without a prompt of their own, two texts begin with it. The answers take the space after it.
std::array<Example, 2> split_at_difference(const std::string& chosen, const std::string& rejected) {
  size_t end = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  // Neither answer may be empty where one text goes on from the other.
  if (end > 0 && end == std::min(chosen.size(), rejected.size())) --end;
  while (end > 0 && continues_character(chosen[end])) --end;
  if (end > 0 && chosen[end - 1] == ' ') --end;
  return {Completion{chosen.substr(0, end), chosen.substr(end)},
          Completion{chosen.substr(0, end), rejected.substr(end)}};
}

// Without this, answers whose prompt is under another name would be trained without it.
void require_no_unread_prompt(const Record& record, const FieldNames& names) {
  for (const std::string name : {"question", "query", "input", "problem", "context"}) {
    if (record.lists_field(name) || names.prompt != FieldNames().prompt)
      reject_record("the pair has no \"{}\". Name its prompt in data.prompt_field. It has: {}",
                    join(names.prompt, "\", \""), record.all_fields);
  }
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
  if (!field) reject_as_unanswered(record, names);
  return conversation_of(messages_in(record, *field, json), record, json);
}

std::array<Example, 2> pair_of(const Record& record, const FieldNames& names, bool has_template,
                               JsonParser& json) {
  const auto is_turn = [&](std::string_view field) {
    return is_chat(record, field, json) || (record.has(field) && record.find(field)->dict());
  };
  const bool has_prompt = std::ranges::any_of(
      names.prompt, [&](const std::string& field) { return record.has(field); });
  const std::optional<std::string_view> history = messages_field(record, names, json);
  std::vector<Message> chosen = answer_in(record, kChosenField, json);
  std::vector<Message> rejected = answer_in(record, kRejectedField, json);
  const bool are_whole = chosen.size() > 1 && rejected.size() > 1;
  bool is_conversation = is_turn(kChosenField) || is_turn(kRejectedField);

  std::vector<Message> prompt;
  std::string plain;
  if (has_prompt) {
    is_conversation = is_conversation || is_chat(record, names.prompt[0], json);
    if (is_conversation) {
      prompt = prompt_messages(record, names, json);
    } else {
      plain = plain_prompt(record, names);
    }
  } else if (record.has("instruction") && !are_whole) {  // Alpaca's form
    is_conversation = is_conversation || has_template;
    prompt = {{.role = "user", .content = whole_instruction(record)}};
    plain = whole_instruction(record) + "\n";
  } else if (history && !are_whole) {  // ShareGPT's
    is_conversation = true;
    prompt = messages_in(record, *history, json);
  } else if (!are_whole) {
    require_no_unread_prompt(record, names);
    if (!is_conversation) return split_at_difference(chosen[0].content, rejected[0].content);
  }
  if (!is_conversation)
    return {Completion{plain, chosen[0].content}, Completion{plain, rejected[0].content}};

  // Whole conversations have their prompt, of which the field may be only the first turn.
  if (are_whole && chosen[0].role != "assistant" && are_alike(chosen[0], rejected[0]) &&
      !is_chat(record, names.prompt[0], json))
    prompt.clear();
  chosen = joined_turns(prompt, std::move(chosen));
  rejected = joined_turns(prompt, std::move(rejected));
  for (size_t i = 0; i + 1 < std::min(chosen.size(), rejected.size()); ++i) {
    if (!are_alike(chosen[i], rejected[i])) break;
    chosen[i].is_trained = false;
    rejected[i].is_trained = false;
  }
  return {conversation_of(std::move(chosen), record, json),
          conversation_of(std::move(rejected), record, json)};
}

}  // namespace grappe
