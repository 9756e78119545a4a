// `grappe chat`: a conversation in the terminal, through the model's chat template.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "cli/command_line.h"
#include "cli/display.h"
#include "cli/inference.h"
#include "infer/answers.h"
#include "infer/serve/prompter.h"
#include "io/console.h"
#include "io/signals.h"

namespace grappe::cli {
namespace {

constexpr std::string_view kHelp =
    "Type a message. Ctrl-C stops an answer, /clear starts again, and /exit or Ctrl-D ends.";

struct ChatArguments {
  InferenceArguments inference;
  std::optional<std::string> system;
  std::optional<int64_t> context;
  int64_t max_tokens = 1024;
  Sampling sampling;
};

void add_chat_options(CLI::App& command, ChatArguments& arguments) {
  add_text(command, "--system", arguments.system, "TEXT",
           "The system message (default: the template's)");
  add_context(command, arguments.context);
  add_sampling_options(command, arguments.max_tokens, arguments.sampling);
  add_inference_options(command, arguments.inference);
}

class ChatSession {
 public:
  // `interrupt` is null unless the input is a terminal.
  ChatSession(const ChatArguments& arguments, Prompter& prompter, int64_t context,
              const HeldInterrupt* interrupt)
      : arguments_(arguments), prompter_(prompter), context_(context), interrupt_(interrupt) {
    if (arguments.system) messages_.push_back({.role = "system", .content = *arguments.system});
  }

  void run(Engine& engine) {
    if (is_interactive()) note("{}", kHelp);
    for (std::string line; read_line(line) && line != "/exit";) {
      if (line == "/clear") {
        messages_.resize(first_turn());
      } else if (line == "/help") {
        note("{}", kHelp);
      } else if (!line.empty()) {
        take_turn(engine, line);
      }
    }
  }

 private:
  bool is_interactive() const { return interrupt_ != nullptr; }
  size_t first_turn() const { return arguments_.system ? 1 : 0; }

  bool read_line(std::string& line) const {
    if (is_interactive()) {
      std::cerr << "\n> " << std::flush;
      if (!interrupt_->await_input(STDIN_FILENO)) return false;
    }
    if (!std::getline(std::cin, line)) return false;
    line = without_byte_order_mark(line);
    if (line.ends_with('\r')) line.pop_back();
    return true;
  }

  // A message that cannot be answered leaves the conversation as it was.
  void take_turn(Engine& engine, const std::string& line) {
    std::vector<Message> messages = messages_;
    messages.push_back({.role = "user", .content = line});
    try {
      messages.push_back({.role = "assistant", .content = answer(engine, prompt_of(messages))});
      messages_ = std::move(messages);
    } catch (const InputError& error) {
      if (!is_interactive()) throw;
      note("error: {}", error.what());
    }
  }

  // Drops the oldest turns until an answer has room.
  std::vector<int32_t> prompt_of(std::vector<Message>& messages) const {
    const int64_t wanted = std::min(arguments_.max_tokens, context_ / 4);
    const size_t given = messages.size();
    std::vector<int32_t> prompt = prompter_.ids_of(messages);
    while (std::ssize(prompt) + wanted > context_ && messages.size() > first_turn() + 1) {
      const auto oldest = messages.begin() + static_cast<std::ptrdiff_t>(first_turn());
      messages.erase(oldest, oldest + 2);
      prompt = prompter_.ids_of(messages);
    }
    if (std::ssize(prompt) >= context_)
      reject("that message makes {} tokens, and the context is {}. Raise --context", prompt.size(),
             context_);
    if (messages.size() < given)
      note("the context of {} tokens is full, so the oldest turns are left out", context_);
    return prompt;
  }

  std::string answer(Engine& engine, const std::vector<int32_t>& prompt) const {
    const bool is_json = arguments_.inference.json;
    std::string text;
    const GenerateRequest request{
        .prompt = prompt,
        .max_tokens = std::min(arguments_.max_tokens, context_ - std::ssize(prompt)),
        .end_ids = prompter_.model().tokens.stop_ids,
        .sampling = arguments_.sampling};
    const auto show = [&](const AnswerPart& part) {
      text += part.text;
      if (!is_json) write_result(is_interactive() ? printable(part.text) : part.text);
    };
    const auto is_interrupted = [&] { return is_interactive() && interrupt_->take(); };
    const std::optional<Finish> finish =
        stream_answer(engine, &prompter_.tokenizer(), request, show, is_interrupted);
    write_result((is_json ? to_text({{"role", "assistant"}, {"content", text}}) : "") + "\n");
    if (finish == Finish::length)
      note("the answer is cut short by --max-tokens, or by the context");
    return text;
  }

  const ChatArguments& arguments_;
  Prompter& prompter_;
  int64_t context_;
  const HeldInterrupt* interrupt_;
  std::vector<Message> messages_;
};

ExitCode chat(const ChatArguments& arguments) {
  Inference inference(arguments.inference);
  Prompter prompter(inference.model());
  prompter.require_template();
  const int64_t context = arguments.context.value_or(inference.default_context());
  std::optional<HeldInterrupt> interrupt;
  if (::isatty(STDIN_FILENO) == 1) {
    inference.weights();  // so that Ctrl-C still ends a download
    interrupt.emplace();
  }
  // An interrupted answer keeps its place in the queue until the pass under way has ended.
  constexpr int64_t kMaxWaiting = 1024;
  return inference.with_engine(decoding_for(1, context, context), kMaxWaiting, [&](Engine& engine) {
    ChatSession(arguments, prompter, context, interrupt ? &*interrupt : nullptr).run(engine);
  });
}

}  // namespace

void add_chat(CommandLine& line) {
  line.add({.name = "chat",
            .summary = "Talk to a model in the terminal",
            .example = "runs/chat --temperature 0.7"},
           add_chat_options, chat);
}

}  // namespace grappe::cli
