// `grappe eval`: print a model's loss and perplexity.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/command_line.h"
#include "cli/inference.h"
#include "cli/run_options.h"
#include "infer/evaluation.h"
#include "infer/reference_margins.h"
#include "interop/hub/datasets.h"
#include "io/console.h"
#include "io/system.h"
#include "resolve/run_resolver.h"

namespace grappe::cli {
namespace {

struct EvalArguments {
  InferenceArguments inference;
  std::vector<std::string> data;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> samples;
  std::optional<std::string> field;
  std::optional<std::string> prompt_field;
  std::optional<std::string> completion_field;
  std::optional<std::string> encoding;
};

void add_eval_options(CLI::App& command, EvalArguments& arguments) {
  command
      .add_option("--data", arguments.data,
                  "Files, folders or patterns (default: the run's data.eval)")
      ->type_name("PATH");
  add_number(command, "--seq-len", arguments.seq_len, int64_t{1} << 24,
             "Tokens in a sample (default: the run's, or 1024)");
  add_number(command, "--samples", arguments.samples, INT64_MAX, "Take only the first N samples");
  add_text(command, "--field", arguments.field, "NAME", "As data.field");
  add_text(command, "--prompt-field", arguments.prompt_field, "NAME", "As data.prompt_field");
  add_text(command, "--completion-field", arguments.completion_field, "NAME",
           "As data.completion_field");
  add_text(command, "--encoding", arguments.encoding, "NAME", "As data.encoding");
  add_inference_options(command, arguments.inference);
}

void print(const Evaluation& result, bool as_json) {
  if (as_json) {
    Json json = to_json(result);
    json["samples"] = result.samples;
    return write_result(to_text(json) + "\n");
  }
  const auto line = [](const Score& score) {
    std::string text;
    for (const auto& [name, value] : score.figures())
      text += fmt::format("{} {:.{}f}  ", name, value, name == "loss" ? 6 : 4);
    return fmt::format("{}tokens {}\n", text, score.tokens);
  };
  write_result(line(result));
  for (const auto& [name, score] : result.sets) write_result("  " + name + ": " + line(score));
}

ExitCode eval(const EvalArguments& arguments) {
  HubPins pins;
  const DataLocations locations = data_locations("", pins);
  // Rejects a wrong path before a model is fetched.
  find_corpus_files(locations, arguments.data, Purpose::evaluation);
  Inference inference(arguments.inference);
  const ModelDescription& model = inference.model();
  DataSection data =
      inference.run()
          ? inference.run()->description().evaluation_defaults.at_step(inference.step())
          : DataSection{.seq_len = std::min(DataSection().seq_len, model.config.max_positions),
                        .template_time = start_of_today()};
  if (!arguments.data.empty()) {
    data.eval.clear();
    for (const std::string& path : arguments.data) data.eval.push_back({{path}});
    data.held_out = 0;
  }
  if (data.eval.empty())
    reject("there is nothing to evaluate {} on. Name files with --data", model.name);
  if (data.held_out > 0 && arguments.seq_len.value_or(data.seq_len) != data.seq_len) {
    reject(
        "the run held out samples of length {}, and others were trained on. Drop --seq-len, or "
        "name files with --data",
        data.seq_len);
  }
  data.seq_len = arguments.seq_len.value_or(data.seq_len);
  data.field = arguments.field.value_or(data.field);
  if (arguments.prompt_field) data.prompt_field = {*arguments.prompt_field};
  data.completion_field = arguments.completion_field.value_or(data.completion_field);
  data.encoding = arguments.encoding.value_or(data.encoding);
  const std::vector<Corpus> corpora = find_corpora(locations, data).eval;
  const bool has_pairs = corpora[0].has_pairs();
  if (has_pairs && !(inference.run() && inference.spec().objective.dpo_beta)) {
    reject(
        "the data is preference pairs, whose loss needs the reference model of a DPO run, and {} "
        "is no such run. For the loss of the chosen answers, add --completion-field chosen",
        arguments.inference.model);
  }
  const std::vector<TokenizedPart> parts =
      tokenize(corpora, data, model.token_space(), {}, "the data");
  if (!inference.run() && !arguments.seq_len) {
    for (const TokenizedPart& part : parts)
      data.seq_len = std::max(data.seq_len, std::min(part.longest - 1, model.config.max_positions));
  }
  const auto [rest, held_out] = cut_into_samples(parts, data, data.held_out, "the data");
  const Dataset& dataset = data.held_out > 0 ? held_out : rest;
  dataset.require_samples("the data");
  const int64_t samples = std::min(dataset.samples(), arguments.samples.value_or(INT64_MAX));
  const Workload work{.model = model.config,
                      .seq_len = dataset.sequence_length(),
                      .batch = samples,
                      .evaluates = true,
                      .masks_documents = needs_document_mask(corpora, data),
                      .dpo_beta = has_pairs ? inference.spec().objective.dpo_beta : std::nullopt};
  const SharedTensors weights = inference.weights();
  const SharedTensors reference = has_pairs ? inference.initial_weights() : nullptr;
  return inference.with_workers(work, [&](Worker& worker) {
    const auto never = [] { return false; };
    std::optional<ReferenceMargins> margins;
    if (has_pairs) {
      margins.emplace(worker, inference.spec().model, inference.run()->reference_file());
      margins->request_held_out(dataset, samples);
      if (margins->has_requests()) worker.load_state(*reference);
      margins->compute(never, false);
    }
    worker.load_state(*weights);
    const auto margin_of = [&](const PreferencePair& pair) { return margins->of(pair); };
    const Evaluation result = evaluate(worker, dataset, samples, never, margin_of).value();
    if (std::isnan(result.loss()))
      reject("the model's output is not finite: its weights are damaged");
    if (worker.rank() == 0) print(result, arguments.inference.json);
  });
}

}  // namespace

void add_eval(CommandLine& line) {
  line.add({.name = "eval",
            .summary = "Print a model's loss and perplexity",
            .example = "runs/demo --data held_out.txt"},
           add_eval_options, eval);
}

}  // namespace grappe::cli
