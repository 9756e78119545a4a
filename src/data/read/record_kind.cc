// The checks run in a fixed order, which decides the kind of a record that fits several.

#include "data/read/record_kind.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "data/chat/messages.h"
#include "data/jinja/printing.h"
#include "data/jinja/strings.h"

namespace grappe {
namespace {

constexpr std::array<std::string_view, 3> kMessageFields = {"messages", "conversations",
                                                            "conversation"};
constexpr std::array<std::string_view, 14> kAnswerFields = {"instruction", "input",
                                                            "context",     "output",
                                                            "response",    "history",
                                                            "label",       "chosen",
                                                            "rejected",    "system",
                                                            "tools",       "functions",
                                                            "documents",   "chat_template_kwargs"};

bool has_key(const Record& record, std::string_view name) { return record.find(name) != nullptr; }

// Also true if a value is missing or one name is misspelt, so that such a mistake never causes
// training on prompts.
bool has_completion(const Record& record, const FieldNames& names) {
  const auto is_present = [&](const std::string& name) { return has_key(record, name); };
  const bool prompt = std::ranges::any_of(names.prompt, is_present);
  const bool completion = is_present(names.completion);
  return names.names_answers() ? prompt || completion : prompt && completion;
}

}  // namespace

ReadOptions read_options(const FieldNames& names, bool has_answers, const std::string& encoding) {
  ReadOptions options{.encoding = encoding};
  const auto add = [&](std::string_view name) {
    for (const std::string_view field : {name, name.substr(0, name.find('.'))}) {
      if (std::ranges::count(options.fields, field) == 0) options.fields.emplace_back(field);
    }
  };
  add(names.text_field());
  if (has_answers || names.text.empty()) std::ranges::for_each(kMessageFields, add);
  if (!has_answers) return options;
  std::ranges::for_each(names.prompt, add);
  add(names.completion);
  std::ranges::for_each(kAnswerFields, add);
  std::ranges::for_each(kIdLists, add);
  std::ranges::for_each(kLossMasks, add);
  return options;
}

std::optional<std::string_view> messages_field(const Record& record, const FieldNames& names,
                                               JsonParser& json) {
  const auto holds = [&](std::string_view field) {
    return record.has(field) && holds_messages(*record.find(field), json);
  };
  if (!names.text.empty())
    return holds(names.text) ? std::optional(names.text_field()) : std::nullopt;
  const auto* field = std::ranges::find_if(kMessageFields, holds);
  if (field != kMessageFields.end()) return *field;
  if (record.has(names.text_field())) return std::nullopt;
  // Such a field is either empty, or gives an error that says what is wrong with it when it is
  // read.
  field = std::ranges::find_if(kMessageFields, [&](auto name) { return has_key(record, name); });
  return field == kMessageFields.end() ? std::nullopt : std::optional(*field);
}

RecordKind kind_of(const Record& record, const FieldNames& names, JsonParser& json) {
  if (!names.text.empty())
    return messages_field(record, names, json) ? RecordKind::conversation : RecordKind::text;
  if (record.has("input_ids")) return RecordKind::ids;
  // Preference data often repeats the chosen conversation under "messages".
  const bool has_other_answer = names.completion != FieldNames().completion ||
                                record.has(names.completion) || record.has(names.text_field());
  if (has_key(record, kChosenField) && has_key(record, kRejectedField) && !has_other_answer &&
      (record.has(kChosenField) || record.has(kRejectedField)))
    return RecordKind::preference;
  const bool is_completion = has_completion(record, names);
  if (is_completion && (names.names_answers() || record.has(names.completion)))
    return RecordKind::completion;
  const std::optional<std::string_view> messages = messages_field(record, names, json);
  if (messages && record.has(*messages)) return RecordKind::conversation;
  if (record.has("instruction") && (has_key(record, "output") || has_key(record, "response")))
    return RecordKind::instruction;
  if (is_completion) return RecordKind::completion;
  return messages ? RecordKind::conversation : RecordKind::text;
}

std::string text_in(const Record& record, std::string_view field) {
  const jinja::Value* value = record.find(field);
  if (value == nullptr || value->is<jinja::None>()) return "";
  if (value->is<jinja::Undefined>() || value->is<bool>() || value->list() || value->dict())
    reject_record("\"{}\" must be a string. The record has: {}", field, record.all_fields);
  return std::string(jinja::to_string(*value).text);
}

std::string take_text(Record& record, const FieldNames& names) {
  if (record.document) return std::move(*record.document);
  if (!has_key(record, names.text_field())) {
    const bool looks_like_pair = std::ranges::any_of(
        std::array{"chosen", "reject", "preferred"},
        [&](const char* part) { return record.all_fields.find(part) != std::string::npos; });
    reject_record(
        "the record has no string under \"{}\". It has: {}. Name the text in data.field, or a "
        "question and its answer in data.prompt_field and data.completion_field{}",
        names.text_field(), record.all_fields,
        looks_like_pair ? R"(. For DPO, the answers must be called "chosen" and "rejected")" : "");
  }
  return text_in(record, names.text_field());
}

bool is_marked_bad(const Record& record, const FieldNames& names) {
  constexpr std::string_view kLabel = "label";
  if (!record.has(kLabel) || names.completion == kLabel || std::ranges::count(names.prompt, kLabel))
    return false;
  const jinja::Value& label = *record.find(kLabel);
  if (as_flag(label).value_or(true)) return false;
  const bool spells_false =
      label.is<jinja::String>() && !jinja::strip(label.text()).starts_with('0');
  if (label.is<bool>() || spells_false) return true;
  reject_record(
      "its \"label\" is 0, which may mark a bad answer or be a class. Write false for an answer "
      "that must not be trained on, or else rename the field");
}

void reject_as_unanswered(const Record& record, const FieldNames& names) {
  reject_record(
      "for fine-tuning a record needs strings under \"{}\" and \"{}\", a list of messages, or a "
      "list of input_ids. This has: {}",
      join(names.prompt, "\", \""), names.completion, record.all_fields);
}

}  // namespace grappe
