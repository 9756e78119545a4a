// Draws each run from a seed, and picks the runs that cover all pairs of options greedily.
#include "support/draws.h"

#include "support/samples.h"

namespace grappe::test {
namespace {

Layout draw_layout(Dice& dice) {
  Layout layout;
  do {
    layout.mesh.tensor = dice.one_of({1, 1, 2, 2, 3, 4});
    layout.mesh.pipeline = dice.one_of({1, 1, 2, 2, 3, 4});
    layout.mesh.dp_shard = dice.one_of({1, 2, 2, 3, 5});
    layout.mesh.dp_replicate = dice.one_of({1, 1, 2, 3});
  } while (layout.workers() > 8);
  if (layout.mesh.dp_shard > 1) layout.shard = dice.one_of({Shard::optimizer, Shard::all});
  if (layout.mesh.pipeline > 1) {
    layout.schedule = dice.one_of({PipelineSchedule::one_f_one_b, PipelineSchedule::interleaved,
                                   PipelineSchedule::zero_bubble});
  }
  layout.recompute = dice.one_of({Recompute::none, Recompute::block});
  layout.exact = dice.between(0, 3) == 0;
  layout.micro_batch = dice.between(1, 3);
  layout.head_rows = dice.one_of({8, 512});
  layout.recomputes_elementwise = dice.flip();
  return layout;
}

}  // namespace

DrawnRun draw_run(uint64_t seed) {
  Dice dice(seed);
  const Layout layout = draw_layout(dice);
  const int key_heads = layout.mesh.tensor * dice.between(1, 2);
  const int heads = key_heads * dice.between(1, 2);
  const Json model = {
      {"model_type", dice.one_of({"granite", "llama", "mistral", "qwen2", "qwen3"})},
      {"vocab_size", dice.one_of({31, 64, 101})},
      {"hidden_size", round_up(dice.between(12, 30), heads)},
      {"intermediate_size", dice.between(9, 40)},
      {"num_hidden_layers", std::max(1, layout.stages() + dice.between(-1, 1))},
      {"num_attention_heads", heads},
      {"num_key_value_heads", key_heads},
      {"head_dim", 2 * dice.between(2, 5)},
      {"tie_word_embeddings", dice.flip()},
      {"attention_bias", dice.flip()},
      {"mlp_bias", dice.flip()},
      {"embedding_multiplier", 3.0},
      {"attention_multiplier", 0.2},
      {"residual_multiplier", 0.6},
      {"logits_scaling", 1.5},
      {"pad_token_id", dice.between(0, 30)}};
  return {{.model = tiny_model(model),
           .seq_len = dice.between(2, 13),
           .batch = dice.between(1, 13),
           .optimizer = adamw(),
           .masks_documents = dice.flip()},
          layout,
          dice.flip()};
}

DrawnRun draw_fine_tuning(uint64_t seed) {
  const uint64_t method = seed % kFineTuningMethods;
  const bool is_nf4 = method == 1;
  DrawnRun run = draw_run(seed + 5000);
  Workload& work = run.work;
  Dice dice(seed);
  const int tensor = run.layout.mesh.tensor;
  const auto model_with = [&](int layers, int hidden, int width, int head_size) {
    return tiny_model({{"vocab_size", work.model.vocabulary},
                       {"num_hidden_layers", layers},
                       {"hidden_size", hidden * tensor},
                       {"intermediate_size", width * tensor},
                       {"num_attention_heads", tensor},
                       {"num_key_value_heads", tensor},
                       {"head_dim", head_size},
                       {"tie_word_embeddings", dice.flip()}});
  };
  if (is_nf4) work.model = model_with(run.layout.stages(), 64, 64, 64);
  if (method <= 1 || method >= 4) {
    work.lora = LoraSpec{.rank = dice.between(1, 5), .alpha = 7, .targets = {"v_proj"}};
    for (const char* other : {"q_proj", "o_proj", "up_proj", "down_proj", "0.mlp.gate_proj"}) {
      if (dice.flip()) work.lora->targets.emplace_back(other);
    }
    // Wide enough to lie on several tensor ranks.
    if (method == 0 || dice.flip()) work.lora->added_tokens = {dice.between(5, 20), 30};
    work.lora->base = is_nf4 ? BaseType::nf4 : dice.one_of({BaseType::fp32, BaseType::bf16});
  }
  if (method == 2 || method == 4) {
    work.dpo_beta = 0.3;
    work.masks_documents = true;
    work.seq_len += 4;
  }
  if (method == 3 || method == 5)
    work.distillation = {model_with(dice.one_of({1, 2, 7}), 6, 5, 4), 0.6, dice.one_of({1.0, 2.0})};
  OptimizerSection optimizer = kOptimizer;
  optimizer.moments = dice.one_of({Moments::fp32, Moments::bf16, Moments::eight_bit});
  work.optimizer = make_optimizer(optimizer);
  return run;
}

std::map<std::string, std::string> options_of(const DrawnRun& run) {
  const Layout& layout = run.layout;
  const auto flag = [](bool value) { return value ? "yes" : "no"; };
  std::string recompute = layout.recomputes_elementwise ? "elementwise" : "none";
  if (layout.recompute == Recompute::block) recompute = "block";
  return {{"tensor", flag(layout.mesh.tensor > 1)},
          {"pipeline", layout.mesh.pipeline > 1 ? name_of(layout.schedule) : "none"},
          {"shard", name_of(layout.shard)},
          {"replicas", flag(layout.mesh.dp_replicate > 1)},
          {"recompute", recompute},
          {"exact", flag(layout.exact)},
          {"bf16", flag(run.is_bf16)},
          {"gradient accumulation", flag(layout.micro_batches(run.work.batch, {}) > 1)},
          {"chunked head", flag(layout.head_rows < layout.micro_batch * run.work.seq_len)},
          {"family", run.work.model.family},
          {"tied embeddings", flag(run.work.model.tied_embeddings)},
          {"document masking", flag(run.work.masks_documents)}};
}

// Greedy: each run is the candidate that covers the most pairs that are not covered yet.
DrawnRun pairwise_run(int index) {
  constexpr int kCandidates = 300;
  if (index >= kPairwiseRuns) return draw_run(kCandidates + index);
  std::map<std::string, size_t> ids;  // of "option value"
  std::vector<std::vector<size_t>> candidates(kCandidates);
  for (int seed = 0; seed < kCandidates; ++seed) {
    for (const auto& [option, value] : options_of(draw_run(seed)))
      candidates[seed].push_back(
          ids.try_emplace(fmt::format("{} {}", option, value), ids.size()).first->second);
  }
  std::vector<char> has_met(ids.size() * ids.size());
  const auto new_pairs = [&](const std::vector<size_t>& values) {
    int count = 0;
    for (const size_t a : values) {
      for (const size_t b : values) count += has_met[a * ids.size() + b] == 0 ? 1 : 0;
    }
    return count;
  };
  for (int chosen = 0;; ++chosen) {
    const auto best = std::ranges::max_element(candidates, {}, new_pairs);
    if (new_pairs(*best) == 0) return draw_run(kCandidates + index);
    if (chosen == index) return draw_run(best - candidates.begin());
    for (const size_t a : *best) {
      for (const size_t b : *best) has_met[a * ids.size() + b] = 1;
    }
  }
}

}  // namespace grappe::test
