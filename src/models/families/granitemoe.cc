// IBM's sparse Granite 3 models, whose files hold each layer's experts in two tensors.

#include "models/experts_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_granitemoe(const ConfigReader& json, ModelConfig& config) {
  granite().configure(json, config);
  ExpertsSpec experts = read_experts(json, "num_local_experts", config.layers[0].mlp.width, config);
  experts.router_name = "router";
  for (LayerSpec& layer : config.layers) layer.experts = experts;
  config.published = {.experts = PublishedForm::Experts::stacked,
                      .names = {{"experts.gate_up_proj", "input_linear.weight"},
                                {"experts.down_proj", "output_linear.weight"},
                                {"router.weight", "router.layer.weight"}}};
}

}  // namespace

Family granitemoe() {
  return {.model_type = "granitemoe",
          .architecture = "GraniteMoeForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 2048, "eos_token_id": 2,
                               "num_local_experts": 8, "num_experts_per_tok": 2})",
          .configure = configure_granitemoe,
          .expert_count_key = "num_local_experts"};
}

}  // namespace grappe::families
