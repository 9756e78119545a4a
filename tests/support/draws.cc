// Draws each run from a seed, and picks the runs that cover all pairs of options greedily.
#include "support/draws.h"

#include "models/family.h"
#include "support/samples.h"

namespace grappe::test {
namespace {

Layout draw_layout(Dice& dice) {
  Layout layout;
  do {
    layout.mesh.tensor = dice.one_of({1, 1, 2, 2, 3, 4});
    layout.mesh.pipeline = dice.one_of({1, 1, 2, 2, 3, 4});
    layout.mesh.dp_shard = dice.one_of({1, 2, 2, 3, 4, 5});
    layout.mesh.dp_replicate = dice.one_of({1, 1, 2, 3});
  } while (layout.workers() > 8);
  if (layout.mesh.dp_shard > 1) layout.shard = dice.one_of({Shard::optimizer, Shard::all});
  if (layout.mesh.pipeline > 1) {
    layout.schedule = dice.one_of({PipelineSchedule::one_f_one_b, PipelineSchedule::interleaved,
                                   PipelineSchedule::zero_bubble});
    if (layout.mesh.pipeline != 3) layout.interleaving = dice.one_of({2, 2, 4});
  }
  layout.recompute = dice.one_of({Recompute::none, Recompute::block});
  layout.exact = dice.between(0, 3) == 0;
  layout.micro_batch = dice.between(1, 3);
  layout.head_rows = dice.one_of({8, 512});
  layout.recomputes_elementwise = dice.flip();
  return layout;
}

// A divisor of dp_shard.
int draw_part_of_shards(const Mesh& mesh, Dice& dice) {
  int degree = dice.one_of({1, 2, 2, mesh.dp_shard, mesh.dp_shard});
  while (mesh.dp_shard % degree != 0) --degree;
  return degree;
}

// The keys of all sparse families, for a multiple of `degree` experts.
Json draw_experts(int degree, Dice& dice) {
  const int groups = dice.between(1, 2);
  const int experts = static_cast<int>(round_up(dice.between(4, 7), int64_t{degree} * groups));
  return {{"num_experts", experts},
          {"num_experts_per_tok", dice.between(1, std::min(3, experts / groups))},
          {"moe_intermediate_size", dice.between(5, 19)},
          {"norm_topk_prob", dice.flip()},
          {"mlp_only_layers", dice.flip() ? Json::array({1}) : Json::array()},
          {"n_group", groups},
          {"topk_group", 1},
          {"first_k_dense_replace", dice.between(0, 1)},
          {"use_qk_norm", dice.flip()},
          {"q_lora_rank", dice.one_of({0, 7})},
          {"kv_lora_rank", 5},
          {"qk_nope_head_dim", dice.between(2, 5)},
          {"qk_rope_head_dim", 4},
          {"v_head_dim", dice.between(3, 9)},
          {"rope_interleave", dice.flip()}};
}

// The keys of the families whose layers differ.
Json draw_layer_kinds(int tensor, Dice& dice) {
  const int key_heads = tensor * dice.between(1, 2);
  return {{"sliding_window_pattern", 2},
          {"no_rope_layer_interval", 2},
          {"query_pre_attn_scalar", 7},
          {"full_attention_interval", dice.between(2, 3)},
          {"linear_num_key_heads", key_heads},
          {"linear_num_value_heads", key_heads * dice.between(1, 2)},
          {"linear_key_head_dim", dice.between(3, 6)},
          {"linear_value_head_dim", dice.between(3, 7)},
          {"linear_conv_kernel_dim", dice.between(2, 4)},
          {"shared_expert_intermediate_size", dice.between(5, 11)}};
}

}  // namespace

DrawnRun draw_run(uint64_t seed) {
  Dice dice(seed);
  Layout layout = draw_layout(dice);
  const std::vector<Family> families = all_families();
  const Family& family = families[dice.between(0, static_cast<int>(families.size()) - 1)];
  Mesh& mesh = layout.mesh;
  const bool is_hybrid = family.model_type.starts_with("qwen3_5");
  if (dice.flip() && !is_hybrid) mesh.context = draw_part_of_shards(mesh, dice);
  if (!family.expert_count_key.empty()) mesh.expert = draw_part_of_shards(mesh, dice);
  if (mesh.expert > 1 && !layout.exact) layout.expert_chunks = dice.between(1, 3);
  if (layout.exchanging_ranks() == mesh.dp_shard && dice.between(0, 2) == 0)
    layout.shard = Shard::none;
  const int key_heads = mesh.tensor * dice.between(1, 2);
  const int heads = key_heads * (family.model_type == "deepseek_v3" ? 1 : dice.between(1, 2));
  Json model = {{"model_type", family.model_type},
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
  if (!family.expert_count_key.empty()) model.update(draw_experts(mesh.expert, dice));
  if (family.model_type == "olmoe") model["hidden_size"] = heads * model["head_dim"].get<int>();
  if (family.reads_partial_rope) model["head_dim"] = dice.one_of({4, 8});
  if (family.reads_partial_rope) model["partial_rotary_factor"] = 0.5;
  if (family.reads_layer_types || dice.flip()) model["sliding_window"] = dice.between(2, 6);
  // Without RoPE, a key's bias has no gradient, and would train on noise.
  if (family.model_type == "smollm3")
    model.update({{"attention_bias", false}, {"use_sliding_window", true}});
  // The norm of a tiny head of linear attention is nearly a step at 0, which amplifies rounding.
  if (is_hybrid) model["rms_norm_eps"] = 0.01;
  model.update(draw_layer_kinds(mesh.tensor, dice));
  // A single choice that is normalised has the weight 1, so the router's gradient would be noise.
  const bool is_balanced = dice.between(0, 3) > 0 || member(model, "num_experts_per_tok") == 1;
  if (model["num_hidden_layers"] == 1) model["first_k_dense_replace"] = 0;
  return {{.model = tiny_model(model),
           .seq_len = dice.between(std::max(2, mesh.context), 13),
           .batch = dice.between(1, 13),
           .optimizer = adamw(),
           .masks_documents = dice.flip(),
           .balance_weight = is_balanced ? 0.1 : 0,
           .bias_step = is_balanced ? 0.02 : 0},
          layout,
          dice.flip()};
}

DrawnRun draw_run_where(uint64_t seed, const std::function<bool(const DrawnRun&)>& is_wanted) {
  for (;; ++seed) {
    if (DrawnRun run = draw_run(seed); is_wanted(run)) return run;
  }
}

DrawnRun draw_fine_tuning(uint64_t seed) {
  const uint64_t method = seed % kFineTuningMethods;
  const bool is_nf4 = method == 1;
  DrawnRun run = draw_run(seed + 5000);
  Workload& work = run.work;
  Dice dice(seed);
  const int tensor = run.layout.mesh.tensor;
  const auto model_with = [&](int layers, int hidden, int width, int head_size) {
    Json model = {{"vocab_size", work.model.vocabulary},
                  {"num_hidden_layers", layers},
                  {"hidden_size", hidden * tensor},
                  {"intermediate_size", width * tensor},
                  {"num_attention_heads", tensor},
                  {"num_key_value_heads", tensor},
                  {"head_dim", head_size},
                  {"tie_word_embeddings", dice.flip()}};
    if (work.model.experts() != nullptr) {
      model.update(draw_experts(run.layout.mesh.expert, dice));
      model.update({{"model_type", "glm4_moe"},
                    {"first_k_dense_replace", 0},
                    {"moe_intermediate_size", width * tensor}});
    }
    return tiny_model(model);
  };
  if (is_nf4) work.model = model_with(run.layout.stages(), 64, 64, 64);
  if (method <= 1 || method >= 4) {
    work.lora = LoraSpec{.rank = dice.between(1, 5),
                         .alpha = 7,
                         .targets = {"v_proj", "kv_b_proj", "qkv_proj", "in_proj_qkv"}};
    for (const char* other :
         {"q_proj", "o_proj", "up_proj", "down_proj", "0.mlp.gate_proj", "gate_up_proj",
          "kv_a_proj_with_mqa", "in_proj_a", "in_proj_z", "out_proj", "shared_expert_gate"}) {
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
  std::string experts = run.work.model.experts() == nullptr ? "none" : "whole";
  if (layout.mesh.expert > 1) experts = "divided";
  return {{"tensor", flag(layout.mesh.tensor > 1)},
          {"pipeline", layout.mesh.pipeline > 1 ? name_of(layout.schedule) : "none"},
          {"shard", name_of(layout.shard)},
          {"replicas", flag(layout.mesh.dp_replicate > 1)},
          {"context", flag(layout.mesh.context > 1)},
          {"recompute", recompute},
          {"exact", flag(layout.exact)},
          {"bf16", flag(run.is_bf16)},
          {"gradient accumulation", flag(layout.micro_batches(run.work.batch, {}) > 1)},
          {"chunked head", flag(layout.head_rows < layout.micro_batch * run.work.seq_len)},
          {"experts", experts},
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
