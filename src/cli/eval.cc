#include <cmath>

#include "cli/inference.h"
#include "infer/evaluation.h"
#include "interop/hub/datasets.h"
#include "io/console.h"
#include "io/system.h"
#include "resolve/run_resolver.h"

namespace grappe::cli {

ExitCode eval(const InferenceArguments& inference_arguments, const EvalArguments& arguments) {
  HubPins pins;
  const DataPlaces places = data_places("", pins);
  find_corpus_files(places, arguments.data, Purpose::evaluation);  // before a model is fetched
  Inference inference(inference_arguments);
  const ModelDescription& model = inference.model();
  DataSection data =
      inference.run()
          ? inference.run()->evaluation_defaults()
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
  const std::vector<Corpus> corpora = find_corpora(places, data).eval;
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
                      .seq_len = data.seq_len,
                      .batch = samples,
                      .evaluates = true,
                      .masks_documents = needs_document_mask(corpora, data)};
  return inference.with_workers(work, [&](Worker& worker) {
    const Evaluation result = evaluate(worker, dataset, samples, [] { return false; }).value();
    if (std::isnan(result.loss))
      reject("the model's output is not finite: its weights are damaged");
    if (worker.rank() != 0) return;
    if (inference_arguments.json) {
      Json json = to_json(result);
      json["samples"] = result.samples;
      return write_result(to_text(json) + "\n");
    }
    const auto line = [](double loss, int64_t tokens) {
      return fmt::format("loss {:.6f}  perplexity {:.4f}  tokens {}\n", loss, std::exp(loss),
                         tokens);
    };
    write_result(line(result.loss, result.tokens));
    for (const auto& [name, loss, tokens] : result.sets)
      write_result("  " + name + ": " + line(loss, tokens));
  });
}

}  // namespace grappe::cli
