// Renders a conversation, and finds the spans of the assistant's turns, which form the loss mask.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "data/chat/chat_template.h"

namespace grappe {

// Tokens that can end a turn, as strings.
struct EndTokens {
  std::string end{};  // added to a last turn that the template leaves open
  std::vector<std::string> stop{};
  std::vector<std::string> special{};
};

struct TrainedText {
  std::string text;
  std::vector<Range> spans;    // the bytes of `text` that are trained on
  bool loses_context = false;  // the template dropped the tools, or an untrained turn's text
};

// Usually returns one text. Many templates shorten a turn once others follow it, for instance by
// dropping its reasoning; such a turn gets its own text that ends with it. Throws RecordError if a
// trained turn cannot be rendered in full.
std::vector<TrainedText> trained_texts(const Conversation& conversation, const ChatTemplate& chat,
                                       const EndTokens& tokens);

}  // namespace grappe
