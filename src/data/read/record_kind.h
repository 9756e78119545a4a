// Tells from a record's fields what kind of training data it is, and extracts its text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "config/run_config.h"
#include "data/read/json_parser.h"

namespace grappe {

enum class RecordKind { text, ids, completion, conversation, instruction, preference };

constexpr std::string_view kChosenField = "chosen";
constexpr std::string_view kRejectedField = "rejected";

// Lists the fields to read: only the text, or all that can affect an answer.
ReadOptions read_options(const FieldNames& names, bool has_answers, const std::string& encoding);

RecordKind kind_of(const Record& record, const FieldNames& names, JsonParser& json);

// The field that holds the record's messages, if one does.
std::optional<std::string_view> messages_field(const Record& record, const FieldNames& names,
                                               JsonParser& json);

// These throw RecordError.

// A string, or a number as Python prints it. Empty where the field is absent or null.
std::string text_in(const Record& record, std::string_view field);
// Returns the text of a record that has no answer.
std::string take_text(Record& record, const FieldNames& names);
// Whether its `label` marks it as a bad answer, as in data for KTO.
bool is_marked_bad(const Record& record, const FieldNames& names);
[[noreturn]] void reject_as_unanswered(const Record& record, const FieldNames& names);

}  // namespace grappe
