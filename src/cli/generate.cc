#include <algorithm>

#include "base/text.h"
#include "cli/inference.h"
#include "data/tokenizer/tokenizer.h"
#include "infer/generate.h"
#include "io/console.h"

namespace grappe::cli {
namespace {

std::vector<int32_t> prompt_of(const GenerateArguments& arguments, const ModelDescription& model,
                               std::optional<Tokenizer>& tokenizer) {
  if (find_invalid_utf8(arguments.prompt)) reject("the prompt is not valid UTF-8");
  std::vector<int32_t> prompt = arguments.prompt_ids;
  if (tokenizer) tokenizer->encode(arguments.prompt, prompt, {.end = false});
  // In training, the end of one text is what comes before the start of the next.
  if (prompt.empty()) prompt.push_back(model.text_encoding().end_id);
  for (const int32_t id : prompt) {
    if (id < 0 || id >= model.config.vocabulary) {
      reject("the prompt has the token id {}, outside the model's vocabulary of {}", id,
             model.config.vocabulary);
    }
  }
  return prompt;
}

}  // namespace

ExitCode generate(const InferenceArguments& inference_arguments,
                  const GenerateArguments& arguments) {
  Inference inference(inference_arguments);
  const ModelDescription& model = inference.model();
  std::optional<Tokenizer> tokenizer;
  if (arguments.prompt_ids.empty())
    tokenizer.emplace(Tokenizer::parse(model.tokenizer_json(), model.tokenizer_origin));
  const GenerateRequest request{prompt_of(arguments, model, tokenizer), arguments.max_tokens,
                                model.tokens.stop_ids, arguments.sampling};
  const Workload work = decoding_workload(model.config, request);

  return inference.with_workers(work, [&](Worker& worker) {
    std::vector<int32_t> ids;
    std::string text;
    std::string unfinished;  // bytes that later tokens may yet make a character of
    const auto show = [&](const std::string& piece) {
      if (worker.rank() == 0 && !inference_arguments.json) write_result(piece);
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
    if (worker.rank() == 0 && inference_arguments.json) {
      write_result(to_text({{"prompt_ids", request.prompt},
                            {"ids", ids},
                            {"text", tokenizer ? Json(text) : Json()}}) +
                   "\n");
    }
  });
}

}  // namespace grappe::cli
