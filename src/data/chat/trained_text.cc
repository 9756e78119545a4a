// Uses {% generation %} blocks if there are any, and else each turn's header and end token.

#include "data/chat/trained_text.h"

#include <algorithm>
#include <optional>

#include "data/chat/lost_text.h"
#include "data/jinja/strings.h"
#include "data/read/record.h"

namespace grappe {
namespace {

using jinja::Side;
using jinja::TextSpan;

Range as_range(TextSpan span) {
  return {static_cast<int64_t>(span.begin), static_cast<int64_t>(span.end)};
}

// Returns the length of the header at the start of a turn. If they differ partway, only whole words
// and tags count.
size_t header_size(std::string_view turn, std::string_view header) {
  header = jinja::strip(header, Side::left);
  const std::string_view rest = jinja::strip(turn, Side::left);
  size_t size = common_prefix_size(rest, header);
  if (size < header.size()) size = rest.substr(0, size).find_last_of(" \n>]") + 1;
  return size == 0 ? 0 : turn.size() - rest.size() + size;
}

bool ends_with_any(std::string_view text, std::span<const std::string> tokens) {
  return std::ranges::any_of(tokens, [&](const std::string& end) { return text.ends_with(end); });
}

// The first messages of a conversation, rendered in one form.
class RenderedTurns {
 public:
  RenderedTurns(std::span<const Message> messages, const jinja::Members& variables,
                const MessageForm& form, const ChatTemplate& chat)
      : messages_(messages),
        variables_(&variables),
        form_(form),
        chat_(&chat),
        rendered_(chat.render(messages, variables, form)) {
    for (size_t i = 0; i < messages.size(); ++i) {
      if (messages[i].role == "assistant") rendered_.turns[i] = find_turn(i);
    }
  }

  // Names the part of a trained message that the rendered text lacks. It is empty if nothing is
  // missing.
  std::string_view missing_part_of(size_t index) const {
    const Message& message = messages_[index];
    // Strip the template's own text, in which a short message could be found by chance.
    std::string_view turn = jinja::strip(text_of(rendered_.turns[index]), Side::right);
    turn.remove_prefix(header_size_of(turn));
    const std::string_view closing = jinja::strip(chat_->frame().after_answer);
    if (turn.ends_with(closing)) turn.remove_suffix(closing.size());
    if (!shows_text(turn, without_reasoning(message.content))) return "text";
    if (!shows_text(turn, message.content) || !shows_text(turn, message.reasoning))
      return "reasoning";
    if (shows_python_values(turn, message, form_)) return message.calls.empty() ? "text" : "calls";
    return shows_calls_of(index) ? "" : "tool calls";
  }

  bool loses_context() const {
    for (size_t i = 0; i < messages_.size(); ++i) {
      const Message& message = messages_[i];
      if (message.is_trained) continue;
      const std::string_view text =
          message.role == "assistant" ? without_reasoning(message.content) : message.content;
      if (!shows_text(text_of(rendered_.turns[i]), text) && !shows_text(rendered_.text, text))
        return true;
      if (shows_calls(rendered_.text, message.calls) == CallsShown::no) return true;
    }
    const jinja::Value* tools = jinja::find_member(*variables_, jinja::literal("tools"));
    return tools && !shows_tools(rendered_.text, *tools);
  }

  bool marks_generations() const { return rendered_.marks_generations; }

  TrainedText take(std::span<const size_t> trained, const EndTokens& tokens) && {
    std::vector<Range> spans;
    for (const size_t index : trained) {
      const size_t before = spans.size();
      // A template may mark an end token that it writes after its loop.
      const size_t next = start_of_answer_after(index);
      for (const TextSpan marked : rendered_.generations) {
        if (marked.size() > 0 && marked.end > rendered_.turns[index].begin && marked.end <= next)
          spans.push_back(as_range(marked));
      }
      if (spans.size() == before) spans.push_back(as_range(answer_in(index, tokens)));
    }
    return {.text = std::move(rendered_.text), .spans = std::move(spans)};
  }

 private:
  std::string_view text_of(TextSpan span) const {
    return std::string_view(rendered_.text).substr(span.begin, span.size());
  }

  size_t header_size_of(std::string_view turn) const {
    const size_t size = header_size(turn, chat_->frame().generation_prompt);
    return size > 0 ? size : header_size(turn, chat_->frame().before_answer);
  }

  size_t start_of_answer_after(size_t index) const {
    for (size_t later = index + 1; later < messages_.size(); ++later) {
      if (messages_[later].role == "assistant" && rendered_.turns[later].size() > 0)
        return rendered_.turns[later].begin;
    }
    return rendered_.text.size();
  }

  // Returns how many bytes of the text the first `count` messages account for.
  size_t size_through(size_t count) const {
    if (count == 0) return 0;
    if (count == messages_.size()) return rendered_.text.size();
    return common_prefix_size(rendered_.text,
                              chat_->render(messages_.first(count), *variables_, form_).text);
  }

  TextSpan find_turn(size_t index) const {
    TextSpan turn = rendered_.turns[index];
    if (turn.size() == 0) {
      turn = {size_through(index), size_through(index + 1)};
      return {std::min(turn.begin, turn.end), turn.end};
    }
    // Some templates write a tool's results within the turn that called it.
    const size_t next = index + 1;
    if (next < messages_.size() && messages_[next].role == "tool" &&
        rendered_.turns[next].size() == 0) {
      turn.end = std::clamp(size_through(next), turn.begin, turn.end);
    }
    return turn;
  }

  bool shows_calls_of(size_t index) const {
    const CallsShown shown = shows_calls(text_of(rendered_.turns[index]), messages_[index].calls);
    if (shown != CallsShown::unknown) return shown == CallsShown::yes;
    std::vector<Message> without(messages_.begin(), messages_.end());
    without[index].calls.clear();
    return chat_->render(without, *variables_, form_).text != rendered_.text;
  }

  // The answer runs from the end of the generation prompt through the token at which decoding
  // stops.
  TextSpan answer_in(size_t index, const EndTokens& tokens) {
    const TextSpan turn = rendered_.turns[index];
    const size_t begin = turn.begin + header_size_of(text_of(turn));
    const std::string_view answer = jinja::strip(text_of({begin, turn.end}), Side::right);
    const size_t end = begin + answer.size();
    if (ends_with_any(answer, tokens.stop)) return {begin, end};

    const std::string_view after = jinja::strip(text_of({end, rendered_.text.size()}), Side::left);
    const auto through_next = [&](std::span<const std::string> among) -> std::optional<TextSpan> {
      for (const std::string& token : among) {
        if (after.starts_with(token))
          return TextSpan{begin, rendered_.text.size() - after.size() + token.size()};
      }
      return std::nullopt;
    };
    if (const auto span = through_next(tokens.stop)) return *span;
    if (ends_with_any(answer, tokens.special)) return {begin, end};
    for (const std::string& stop : tokens.stop) {
      const size_t found = answer.rfind(stop);
      if (found != std::string_view::npos) return {begin, begin + found + stop.size()};
    }
    if (const auto span = through_next(tokens.special)) return *span;
    if (!after.empty()) return {begin, turn.end};
    rendered_.text += tokens.end;
    return {begin, rendered_.text.size()};
  }

  std::span<const Message> messages_;
  const jinja::Members* variables_;
  MessageForm form_;
  const ChatTemplate* chat_;
  ChatText rendered_;
};

struct WholeRendering {
  RenderedTurns turns;
  bool loses_context = false;
};

// Renders in the first form that keeps both a trained last message and the context in full, or else
// in the first that keeps that message.
WholeRendering render_whole(std::span<const Message> messages, const jinja::Members& variables,
                            const ChatTemplate& chat) {
  std::optional<WholeRendering> best;
  std::string problem;
  for (const MessageForm& form : forms_of(messages)) {
    try {
      RenderedTurns turns(messages, variables, form, chat);
      const std::string_view missing =
          messages.back().is_trained ? turns.missing_part_of(messages.size() - 1) : "";
      if (missing.empty() && !turns.loses_context())
        return {.turns = std::move(turns), .loses_context = false};
      if (missing.empty() && !best)
        best.emplace(WholeRendering{.turns = std::move(turns), .loses_context = true});
      if (!missing.empty() && problem.empty()) {
        problem = fmt::format(
            "leaves out the {0} of message {1}, which is to be trained. Name a template that "
            "keeps it in data.chat_template, or remove the {0} from the data",
            missing, messages.size());
      }
    } catch (const jinja::TemplateError& error) {
      if (problem.empty()) problem = fmt::format("refuses this conversation: {}", error.what());
    }
  }
  if (!best) reject_record("the chat template of {} {}", chat.format().origin, problem);
  return std::move(*best);
}

}  // namespace

std::vector<TrainedText> trained_texts(const Conversation& conversation, const ChatTemplate& chat,
                                       const EndTokens& tokens) {
  const std::span<const Message> messages = conversation.messages;
  if (std::ranges::none_of(messages, &Message::is_trained)) return {};
  std::vector<TrainedText> texts;
  const auto add = [&](WholeRendering rendering, std::span<const size_t> trained) {
    texts.push_back(std::move(rendering.turns).take(trained, tokens));
    texts.back().loses_context = rendering.loses_context;
  };

  WholeRendering whole = render_whole(messages, conversation.variables, chat);
  std::vector<size_t> trained;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (!messages[i].is_trained) continue;
    const bool is_whole = i + 1 == messages.size() || whole.turns.missing_part_of(i).empty();
    if (!is_whole) add(render_whole(messages.first(i + 1), conversation.variables, chat), {&i, 1});
    // What a template marks with {% generation %} is trained on, as in transformers.
    if (is_whole || whole.turns.marks_generations()) trained.push_back(i);
  }
  if (!trained.empty()) add(std::move(whole), trained);
  return texts;
}

}  // namespace grappe
