// `grappe generate`: continue a prompt.
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/command_line.h"
#include "cli/inference.h"
#include "cli/run_options.h"
#include "infer/answers.h"
#include "infer/serve/prompter.h"
#include "io/console.h"

namespace grappe::cli {
namespace {

struct GenerateArguments {
  InferenceArguments inference;
  std::string prompt;
  std::vector<int32_t> prompt_ids;
  int64_t max_tokens = 100;
  Sampling sampling;
};

void add_generate_options(CLI::App& command, GenerateArguments& arguments) {
  CLI::Option* prompt =
      command.add_option("--prompt", arguments.prompt, "The text to continue (default: none)");
  command
      .add_option("--prompt-ids", arguments.prompt_ids,
                  "Token ids in place of text; ids are printed")
      ->delimiter(',')
      ->transform(whole_number(0, 1 << 24))
      ->excludes(prompt)
      ->type_name("A,B");
  add_sampling_options(command, arguments.max_tokens, arguments.sampling);
  add_inference_options(command, arguments.inference);
}

ExitCode run_generate(const GenerateArguments& arguments) {
  Inference inference(arguments.inference);
  const ModelDescription& model = inference.model();
  std::optional<Prompter> prompter;
  if (arguments.prompt_ids.empty()) prompter.emplace(model);
  const GenerateRequest request{
      .prompt = prompter ? prompter->ids_of(arguments.prompt) : arguments.prompt_ids,
      .max_tokens = arguments.max_tokens,
      .end_ids = model.tokens.stop_ids,
      .sampling = arguments.sampling};
  check_prompt_ids(request.prompt, model);
  const int64_t context = std::ssize(request.prompt) + request.max_tokens;

  return inference.with_engine(decoding_for(1, context, context), 0, [&](Engine& engine) {
    const auto show = [&](const std::string& piece) {
      if (!arguments.inference.json) write_result(piece);
    };
    std::vector<int32_t> ids;
    std::string text;
    show(arguments.prompt);
    stream_answer(engine, prompter ? &prompter->tokenizer() : nullptr, request,
                  [&](const AnswerPart& part) {
                    text += part.text;
                    show(part.text);
                    for (const ScoredToken& token : part.tokens) {
                      if (!prompter) show(fmt::format("{}{}", ids.empty() ? "" : ",", token.id));
                      ids.push_back(token.id);
                    }
                  });
    show("\n");
    if (!arguments.inference.json) return;
    write_result(to_text({{"prompt_ids", request.prompt},
                          {"ids", ids},
                          {"text", prompter ? Json(text) : Json()}}) +
                 "\n");
  });
}

}  // namespace

void add_generate(CommandLine& line) {
  line.add({.name = "generate",
            .summary = "Continue a prompt",
            .example = "runs/demo --prompt \"Once\" --temperature 0.8"},
           add_generate_options, run_generate);
}

}  // namespace grappe::cli
