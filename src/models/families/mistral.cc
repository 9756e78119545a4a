// Mistral, where it has no sliding window. It is then a Llama, also to llama.cpp.
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_mistral(const ConfigReader& json, ModelConfig& config) {
  json.refuse_if_set("sliding_window",
                     "Grappe attends to the whole sequence. To do so with this model, set "
                     "sliding_window = false under [model.config]");
  config.gguf.architecture = "llama";
  config.gguf.interleaves_rope_pairs = true;
  config.gguf.takes_rope_factors = true;
}

}  // namespace

Family mistral() {
  return {.model_type = "mistral",
          .architecture = "MistralForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 131072, "eos_token_id": 2,
                               "num_key_value_heads": 8, "sliding_window": 4096})",
          .configure = configure_mistral};
}

}  // namespace grappe::families
