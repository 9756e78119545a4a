// The sparse Qwen3 models. Some of their layers may be dense.
#include <algorithm>

#include "models/experts_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_qwen3_moe(const ConfigReader& json, ModelConfig& config) {
  qwen3().configure(json, config);
  ExpertsSpec experts =
      read_experts(json, "num_experts", json.count("moe_intermediate_size", kMaxWidth), config);
  experts.router.normalizes = json.flag("norm_topk_prob", false);
  const int64_t step = json.count("decoder_sparse_step", kMaxLayers, 1);
  const Json dense = json.list("mlp_only_layers");
  for (int64_t index = 0; index < std::ssize(config.layers); ++index) {
    const bool is_sparse = (index + 1) % step == 0 && std::ranges::count(dense, Json(index)) == 0;
    if (is_sparse) config.layers[index].experts = experts;
  }
  config.gguf.architecture = "qwen3moe";
  if (!experts.router.normalizes) config.gguf.unsupported = "norm_topk_prob = false";
  if (config.sparse_layers() < std::ssize(config.layers)) config.gguf.unsupported = "dense layers";
}

}  // namespace

Family qwen3_moe() {
  return {.model_type = "qwen3_moe",
          .architecture = "Qwen3MoeForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 32768, "num_key_value_heads": 4,
                               "num_experts": 128, "num_experts_per_tok": 8,
                               "moe_intermediate_size": 768})",
          .configure = configure_qwen3_moe,
          .expert_count_key = "num_experts"};
}

}  // namespace grappe::families
