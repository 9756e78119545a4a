// The checks ensure that every token finds as many different experts as it chooses.
#include "models/experts_config.h"

#include <fmt/format.h>

#include <algorithm>

namespace grappe {
namespace {

constexpr int64_t kMaxExperts = 4096;

}  // namespace

ExpertsSpec read_experts(const ConfigReader& json, std::string_view count_key, int64_t width,
                         ModelConfig& config) {
  const int64_t count = json.count(count_key, kMaxExperts);
  const int64_t choices = json.count("num_experts_per_tok", kMaxExperts);
  if (choices > count)
    json.refuse("num_experts_per_tok", fmt::format("{} is only {}", count_key, count));
  if (json.has("router_aux_loss_coef")) {
    const bool is_off = json.value("router_aux_loss_coef") == 0;
    config.balance_weight = is_off ? 0 : json.unrecorded().positive("router_aux_loss_coef");
  }
  json.accept("output_router_logits");  // [moe] decides
  config.gguf.counts["expert_count"] = count;
  config.gguf.counts["expert_used_count"] = choices;
  config.gguf.counts["expert_feed_forward_length"] = width;
  return {
      .router = {.experts = static_cast<int32_t>(count), .choices = static_cast<int32_t>(choices)},
      .width = width};
}

void configure_deepseek_experts(const ConfigReader& json, ModelConfig& config) {
  json.require("scoring_func", "sigmoid");
  json.require("topk_method", "noaux_tc");
  json.require("moe_layer_freq", 1);
  ExpertsSpec experts = read_experts(json, "n_routed_experts",
                                     json.count("moe_intermediate_size", kMaxWidth), config);
  const int64_t shared = json.count("n_shared_experts", 64);
  experts.shared_width = shared * experts.width;
  ops::Router& router = experts.router;
  router.scores = ops::Router::Scores::sigmoid;
  router.has_bias = true;
  router.normalizes = json.flag("norm_topk_prob", true);
  router.scale = static_cast<float>(json.positive("routed_scaling_factor"));
  router.groups = static_cast<int32_t>(json.count("n_group", ops::Router::kMaxGroups));
  const int32_t group_size = router.experts / router.groups;
  if (router.experts % router.groups != 0 || group_size < 2)
    json.refuse("n_group", fmt::format("it must divide the {} experts into groups of two or more",
                                       router.experts));
  router.chosen_groups = static_cast<int32_t>(json.count("topk_group", ops::Router::kMaxGroups));
  if (router.chosen_groups > router.groups)
    json.refuse("topk_group", fmt::format("n_group is only {}", router.groups));
  if (router.chosen_groups * group_size < router.choices)
    json.refuse("topk_group",
                fmt::format("those groups have fewer experts than num_experts_per_tok ({})",
                            router.choices));

  const int64_t dense = json.count_from_zero("first_k_dense_replace", kMaxLayers);
  for (int64_t index = dense; index < std::ssize(config.layers); ++index)
    config.layers[index].experts = experts;
  config.published.has_prediction_layers = true;

  constexpr int kGgufSigmoid = 2;
  config.gguf.counts.insert(
      {{"leading_dense_block_count", std::min(dense, std::ssize(config.layers))},
       {"expert_shared_count", shared},
       {"expert_gating_func", kGgufSigmoid},
       {"expert_group_count", router.groups},
       {"expert_group_used_count", router.chosen_groups}});
  config.gguf.numbers["expert_weights_scale"] = router.scale;
  config.gguf.flags["expert_weights_norm"] = router.normalizes;
}

}  // namespace grappe
