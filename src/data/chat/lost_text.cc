// Each piece of text is searched for verbatim, and then with JSON, Python and HTML escapes.

#include "data/chat/lost_text.h"

#include <algorithm>
#include <string>

#include "data/jinja/printing.h"
#include "data/jinja/strings.h"

namespace grappe {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr std::string_view kReasoningStart = "<think>";
constexpr std::string_view kReasoningEnd = "</think>";

std::string without_white_space(std::string_view text) {
  std::string kept(text);
  std::erase_if(kept, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
  return kept;
}

// Returns the offset at which the piece ends in `rendered`, verbatim or escaped, or kNotFound.
size_t end_of_piece(std::string_view rendered, std::string_view piece, size_t from) {
  const auto end_of = [&](std::string_view spelling) {
    const size_t found = jinja::find_text(rendered, spelling, from);
    return found == kNotFound ? kNotFound : found + spelling.size();
  };
  if (const size_t end = end_of(piece); end != kNotFound) return end;
  const jinja::Value value = jinja::literal(piece);
  std::string repr;
  jinja::append_repr(repr, value);
  jinja::JsonStyle ascii;
  ascii.ensure_ascii = true;
  for (const std::string& quoted : {jinja::to_json(value), jinja::to_json(value, ascii), repr}) {
    const size_t end = end_of(std::string_view(quoted).substr(1, quoted.size() - 2));
    if (end != kNotFound) return end;
  }
  return end_of(jinja::escape_html(piece));
}

bool shows_piece(std::string_view rendered, std::string_view piece) {
  piece = jinja::strip(piece);
  return piece.empty() || end_of_piece(rendered, piece, 0) != kNotFound ||
         jinja::find_text(without_white_space(rendered), without_white_space(piece)) != kNotFound;
}

// Collects the strings and numbers in a value.
void collect_leaves(const jinja::Value& value, std::vector<std::string>& leaves) {
  if (const jinja::List* list = value.list()) {
    for (const jinja::Value& item : list->items) collect_leaves(item, leaves);
  } else if (const jinja::Dict* dict = value.dict()) {
    for (const auto& [key, member] : dict->members) collect_leaves(member, leaves);
  } else if (!value.is_missing() && !value.is<bool>()) {
    const jinja::String text = jinja::to_string(value);
    if (const std::string_view leaf = jinja::strip(text.text); !leaf.empty())
      leaves.emplace_back(leaf);
  }
}

}  // namespace

bool shows_text(std::string_view rendered, std::string_view text) {
  for (const std::string_view part : jinja::split(text, kReasoningEnd, -1)) {
    for (const std::string_view piece : jinja::split(part, kReasoningStart, -1)) {
      if (!shows_piece(rendered, piece)) return false;
    }
  }
  return true;
}

std::string_view without_reasoning(std::string_view text) {
  const size_t end = text.rfind(kReasoningEnd);
  return end == kNotFound ? text : text.substr(end + kReasoningEnd.size());
}

CallsShown shows_calls(std::string_view rendered, std::span<const ToolCall> calls) {
  CallsShown shown = CallsShown::yes;
  size_t from = 0;  // each call must follow the one before, since some templates write only one
  for (const ToolCall& call : calls) {
    std::vector<std::string> leaves;
    collect_leaves(call.arguments, leaves);
    size_t end = end_of_piece(rendered, call.name, from);
    if (end == kNotFound) {
      if (leaves.empty() && from > 0) return CallsShown::no;
      if (leaves.empty()) shown = CallsShown::unknown;
      end = from;
    } else if (!leaves.empty()) {
      end = from;  // a short name can also match by chance, long after its call
    }
    if (!call.arguments_text.empty() && !leaves.empty()) {
      if (const size_t whole = end_of_piece(rendered, call.arguments_text, from);
          whole != kNotFound) {
        from = whole;
        continue;
      }
    }
    for (const std::string& leaf : leaves) {
      const size_t leaf_end = end_of_piece(rendered, leaf, from);
      if (leaf_end == kNotFound) return CallsShown::no;
      end = std::max(end, leaf_end);
    }
    from = end;
  }
  return shown;
}

bool shows_tools(std::string_view rendered, const jinja::Value& tools) {
  if (!tools.list()) return true;
  return std::ranges::all_of(tools.list()->items, [&](const jinja::Value& tool) {
    const jinja::Value& name = tool["function"]["name"];
    return !name.is<jinja::String>() || shows_piece(rendered, name.text());
  });
}

bool shows_python_values(std::string_view rendered, const Message& message,
                         const MessageForm& form) {
  if (form.has_content_parts && jinja::find_text(rendered, "[{'type': 'text'") != kNotFound)
    return true;
  return std::ranges::any_of(message.calls, [&](const ToolCall& call) {
    if (form.has_text_arguments || call.arguments_text.empty() || !call.arguments.is_true() ||
        !call.arguments.dict()) {
      return false;
    }
    std::string repr;
    jinja::append_repr(repr, call.arguments);
    return jinja::find_text(rendered, repr) != kNotFound;
  });
}

}  // namespace grappe
