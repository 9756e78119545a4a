// All requests are submitted at once.
#include "support/decoding.h"

#include <gtest/gtest.h>

namespace grappe::test {

std::vector<std::vector<double>> generate_together(const ModelConfig& model,
                                                   const Decoding& decoding, const Layout& layout,
                                                   const Backend& backend,
                                                   const std::vector<GenerateRequest>& requests) {
  const Workload work{.model = model, .seq_len = decoding.max_rows, .decoding = decoding};
  check_for_deadlock(work, layout);
  std::vector<std::vector<double>> results;
  const auto client = [&](Engine& engine) {
    Answers answers(nullptr, {}, false);
    std::vector<DecodedSequence> sequences;
    sequences.reserve(requests.size());
    for (const GenerateRequest& request : requests) sequences.push_back(answers.add(request));
    EXPECT_TRUE(engine.submit(std::move(sequences)));
    for (const AnswerPart& part : answers.read(std::chrono::minutes(5))) {
      EXPECT_EQ(part.finish, Finish::length) << part.error;
      std::vector<double>& values = results.emplace_back();
      for (const auto* tokens : {&part.prompt_scores, &part.tokens}) {
        for (const ScoredToken& token : *tokens)
          values.insert(values.end(), {static_cast<double>(token.id), token.logprob});
      }
    }
  };
  on_each_rank(layout.workers(), backend, [&](const WorkerEnvironment& environment) {
    Worker worker(work, layout, environment);
    load_random_weights(worker, {.model = model});
    Engine(worker, work, std::ssize(requests)).run(client, [] { std::terminate(); });
    worker.synchronize();
    environment.exit_barrier();
  });
  EXPECT_EQ(results.size(), requests.size());
  return results;
}

std::vector<GenerateRequest> mixed_requests(const ModelConfig& model, int count) {
  std::vector<GenerateRequest> requests;
  requests.reserve(count);
  for (int i = 0; i < count; ++i) {
    requests.push_back(
        {.prompt = learnable_ids(1 + i * 13 % 31, static_cast<int>(model.vocabulary), i),
         .max_tokens = (20 + i * 7) % 27,
         .sampling = {.temperature = i % 2 == 0 ? 0.0 : 1.0, .seed = static_cast<uint64_t>(i)},
         .top_logprobs = 0,
         .scores_prompt = i % 3 == 1});
  }
  return requests;
}

}  // namespace grappe::test
