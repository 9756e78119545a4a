// Renders a conversation, and finds the assistant's turns in the text.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "data/chat/chat_template.h"

namespace grappe {

// As the text spells them.
struct EndTokens {
  std::string end{};  // added to a last turn that the template leaves open
  std::vector<std::string> stop{};
  std::vector<std::string> special{};
};

struct TrainedText {
  std::string text;
  std::vector<Range> spans;    // of bytes
  bool loses_context = false;  // the tools, or text of a turn that is not trained
};

// One text as a rule. A turn that the template shortens once others follow it, as many do with
// reasoning, gets a text of its own that ends with it. Throws RecordError where a trained turn
// cannot be shown whole.
std::vector<TrainedText> trained_texts(const Conversation& conversation, const ChatTemplate& chat,
                                       const EndTokens& tokens);

}  // namespace grappe
