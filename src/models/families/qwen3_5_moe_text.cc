// The sparse Qwen3.5 models, whose shared expert has a gate.
#include "models/experts_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_qwen3_5_moe(const ConfigReader& json, ModelConfig& config) {
  qwen3_5_text().configure(json, config);
  ExpertsSpec experts =
      read_experts(json, "num_experts", json.count("moe_intermediate_size", kMaxWidth), config);
  experts.shared_width = json.count("shared_expert_intermediate_size", kMaxWidth);
  experts.gates_shared = true;
  for (LayerSpec& layer : config.layers) layer.experts = experts;
  config.published.experts = PublishedForm::Experts::stacked;
  config.gguf.architecture = "qwen35moe";
  config.gguf.counts["expert_shared_feed_forward_length"] = experts.shared_width;
}

}  // namespace

Family qwen3_5_moe_text() {
  return {.model_type = "qwen3_5_moe_text",
          .architecture = "Qwen3_5MoeForCausalLM",
          // No layer has an MLP of intermediate_size, so published configs leave that out.
          .defaults_json = R"({"max_position_embeddings": 32768, "num_key_value_heads": 2,
                               "head_dim": 256, "partial_rotary_factor": 0.25,
                               "intermediate_size": 512, "num_experts": 256,
                               "num_experts_per_tok": 8, "moe_intermediate_size": 512,
                               "shared_expert_intermediate_size": 512})",
          .configure = configure_qwen3_5_moe,
          .expert_count_key = "num_experts",
          .reads_layer_types = true,
          .reads_partial_rope = true,
          .wrapper = {"qwen3_5_moe", kWrappedPrefix, "lm_head."}};
}

}  // namespace grappe::families
