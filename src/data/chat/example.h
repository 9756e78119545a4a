// What a record asks and answers: as a conversation, or as two plain texts.
#pragma once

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

// Alpaca's records are conversations where there is a template for them. Throws RecordError.
Example example_of(const Record& record, RecordKind kind, const FieldNames& names,
                   bool has_template, JsonParser& json);

}  // namespace grappe
