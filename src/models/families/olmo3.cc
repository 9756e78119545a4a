// Olmo 3: an OLMo 2 with a sliding window in three of four layers, whose RoPE is never scaled.
#include "models/attention_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

constexpr double kUsualTheta = 500000;

void configure_olmo3(const ConfigReader& json, ModelConfig& config) {
  olmo2().configure(json, config);
  const std::vector<bool> are_sliding = read_layer_types(
      json, config, kSlidingAttention, [](int64_t index) { return (index + 1) % 4 != 0; });
  const double local_theta = json.positive("rope_local_base_freq", config.rope.theta);
  apply_window(json, are_sliding, local_theta, config);
  // Unless told so, transformers 5 gives the sliding layers the usual theta.
  if (local_theta != kUsualTheta)
    config.published.config_changes["rope_parameters"] = {
        {"full_attention", {{"rope_type", "default"}, {"rope_theta", config.rope.theta}}},
        {"sliding_attention", {{"rope_type", "default"}, {"rope_theta", local_theta}}}};
  config.gguf.counts["attention.sliding_window"] = read_window(json);
  if (local_theta != config.rope.theta) config.gguf.unsupported = "two values of rope_theta";
  if (!repeats_every(are_sliding, 4)) config.gguf.unsupported = "other layer_types than the usual";
}

}  // namespace

Family olmo3() {
  return {.model_type = "olmo3",
          .architecture = "Olmo3ForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 2048, "eos_token_id": 50279,
                               "pad_token_id": 1, "rms_norm_eps": 1e-5, "rope_theta": 500000.0,
                               "sliding_window": 4096})",
          .configure = configure_olmo3,
          .reads_layer_types = true};
}

}  // namespace grappe::families
