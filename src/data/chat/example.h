// Extracts a fine-tuning example from a record: a conversation, or a prompt and its completion.
#pragma once

#include <array>
#include <string>
#include <variant>

#include "data/chat/conversation.h"
#include "data/read/record_kind.h"

namespace grappe {

struct Completion {
  std::string prompt;
  std::string answer;
};

using Example = std::variant<Completion, Conversation>;

// An Alpaca record becomes a conversation if there is a chat template. Throws RecordError.
Example example_of(const Record& record, RecordKind kind, const FieldNames& names,
                   bool has_template, JsonParser& json);

// The chosen and the rejected example of a preference pair, each with the prompt. That is a field
// of its own, or else what the two begin with. Throws RecordError.
std::array<Example, 2> pair_of(const Record& record, const FieldNames& names, bool has_template,
                               JsonParser& json);

}  // namespace grappe
