// Prefills the KV cache with the prompt, and then decodes one token at a time.
#include "infer/generate.h"

#include <algorithm>

namespace grappe {
namespace {

constexpr int64_t kMaxPrefillTokens = 256;

void feed(Worker& worker, ProgramKind kind, std::vector<int32_t> tokens, int64_t position,
          int64_t padding = 0) {
  tokens.resize(tokens.size() + padding);
  worker.set_batch({std::move(tokens), {}});
  worker.set_scalars(
      {.position = static_cast<int32_t>(position), .padding_rows = static_cast<int32_t>(padding)});
  worker.executor(kind).run_to_commit();
}

// The ranks of the last stage each have a part of the vocabulary; the others add zeros.
void collect_logits(Worker& worker, std::span<float> logits) {
  const Layout& layout = worker.layout();
  std::ranges::fill(logits, 0.0F);
  if (worker.coordinates().pipeline == layout.mesh.pipeline - 1) {
    const Range own =
        split_evenly(std::ssize(logits), layout.mesh.tensor, worker.coordinates().tensor);
    worker.device().download(worker.memory(kLogits),
                             std::as_writable_bytes(logits.subspan(own.begin, own.size())));
  }
  worker.everyone().sum(logits);
}

}  // namespace

// The prompt, except for its last token, is prefilled into the KV cache in chunks of equal size.
Workload decoding_workload(const ModelConfig& model, const GenerateRequest& request) {
  const int64_t cached = std::ssize(request.prompt) - 1;
  return {
      .model = model,
      .seq_len = std::ssize(request.prompt) + request.max_tokens,
      .decodes = true,
      .prefill_tokens = cached == 0 ? 0 : ceil_div(cached, ceil_div(cached, kMaxPrefillTokens))};
}

void generate(Worker& worker, const Workload& work, const GenerateRequest& request,
              const std::function<void(int32_t)>& on_token) {
  const std::vector<int32_t>& prompt = request.prompt;
  const int64_t cached = std::ssize(prompt) - 1;
  for (int64_t first = 0; first < cached; first += work.prefill_tokens) {
    // Later tokens overwrite what the padding leaves in the KV cache.
    const int64_t count = std::min(work.prefill_tokens, cached - first);
    feed(worker, ProgramKind::prefill, {prompt.begin() + first, prompt.begin() + first + count},
         first, work.prefill_tokens - count);
  }
  std::vector<float> logits(work.model.vocabulary);
  int32_t token = prompt.back();
  for (int64_t position = cached; position < cached + request.max_tokens; ++position) {
    feed(worker, ProgramKind::decode, {token}, position);
    collect_logits(worker, logits);
    token = sample_token(logits, request.sampling, position);
    on_token(token);
    if (std::ranges::count(request.end_ids, token) > 0) break;
  }
}

}  // namespace grappe
