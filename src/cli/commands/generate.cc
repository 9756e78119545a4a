// `grappe generate`: continue a prompt.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "cli/command_line.h"
#include "cli/inference.h"
#include "cli/run_options.h"
#include "data/tokenizer/tokenizer.h"
#include "infer/generate.h"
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
  Sampling& sampling = arguments.sampling;
  CLI::Option* prompt =
      command.add_option("--prompt", arguments.prompt, "The text to continue (default: none)");
  command
      .add_option("--prompt-ids", arguments.prompt_ids,
                  "Token ids in place of text; ids are printed")
      ->delimiter(',')
      ->transform(whole_number(0, 1 << 24))
      ->excludes(prompt)
      ->type_name("A,B");
  command.add_option("--max-tokens", arguments.max_tokens, "The most tokens to add (default: 100)")
      ->transform(whole_number(1, 1 << 24))
      ->type_name("N");
  command
      .add_option("--temperature", sampling.temperature, "0 takes the likeliest token (default: 0)")
      ->check(number_up_to(100));
  command.add_option("--top-k", sampling.top_k, "Sample from the N likeliest (default: all)")
      ->transform(whole_number(0, 1 << 24))
      ->type_name("N");
  command
      .add_option("--top-p", sampling.top_p,
                  "Sample from the likeliest that add up to this (default: 1)")
      ->check(number_up_to(1));
  command.add_option("--seed", sampling.seed, "For sampling (default: 0)")
      ->transform(whole_number(0, INT64_MAX))
      ->type_name("N");
  add_inference_options(command, arguments.inference);
}

std::vector<int32_t> prompt_of(const GenerateArguments& arguments, const ModelDescription& model,
                               std::optional<Tokenizer>& tokenizer) {
  if (find_invalid_utf8(arguments.prompt)) reject("the prompt is not valid UTF-8");
  std::vector<int32_t> prompt = arguments.prompt_ids;
  if (tokenizer) tokenizer->encode(arguments.prompt, prompt, {.end = false});
  // In training each document follows an end token, so an empty prompt starts from one.
  if (prompt.empty()) prompt.push_back(model.text_encoding().end_id);
  for (const int32_t id : prompt) {
    if (id < 0 || id >= model.config.vocabulary) {
      reject("the prompt has the token id {}, outside the model's vocabulary of {}", id,
             model.config.vocabulary);
    }
  }
  return prompt;
}

ExitCode run_generate(const GenerateArguments& arguments) {
  Inference inference(arguments.inference);
  const ModelDescription& model = inference.model();
  std::optional<Tokenizer> tokenizer;
  if (arguments.prompt_ids.empty())
    tokenizer.emplace(Tokenizer::parse(model.tokenizer_json(), model.tokenizer_origin));
  const GenerateRequest request{.prompt = prompt_of(arguments, model, tokenizer),
                                .max_tokens = arguments.max_tokens,
                                .end_ids = model.tokens.stop_ids,
                                .sampling = arguments.sampling};
  const Workload work = decoding_workload(model.config, request);

  const SharedTensors weights = inference.weights();
  return inference.with_workers(work, [&](Worker& worker) {
    worker.load_state(*weights);
    std::vector<int32_t> ids;
    std::string text;
    std::string unfinished;  // the bytes of an incomplete UTF-8 character
    const auto show = [&](const std::string& piece) {
      if (worker.rank() == 0 && !arguments.inference.json) write_result(piece);
    };
    const auto add_text = [&](const std::string& piece) {
      text += piece;
      show(piece);
    };
    show(arguments.prompt);
    grappe::generate(worker, work, request, [&](int32_t id) {
      ids.push_back(id);
      if (!tokenizer) return show(fmt::format("{}{}", ids.size() > 1 ? "," : "", id));
      if (std::ranges::count(request.end_ids, id) == 0) unfinished += tokenizer->bytes_of(id);
      add_text(take_characters(unfinished, false));
    });
    add_text(take_characters(unfinished, true));
    show("\n");
    if (worker.rank() == 0 && arguments.inference.json) {
      write_result(to_text({{"prompt_ids", request.prompt},
                            {"ids", ids},
                            {"text", tokenizer ? Json(text) : Json()}}) +
                   "\n");
    }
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
