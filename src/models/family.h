// A model family: one `model_type` of transformers. Each is one file in families/, and a line here.
#pragma once

#include <string_view>
#include <vector>

#include "models/config_reader.h"
#include "models/model_config.h"

namespace grappe {

struct Family {
  std::string_view model_type;
  std::string_view architecture;  // transformers' class
  // The values that transformers assumes where a config.json is silent, if the families differ.
  std::string_view defaults_json;
  // Receives the config as a Llama without biases, and applies what is special to the family. Each
  // key that it reads becomes valid in [model.config], and each value becomes one that a resume
  // must keep. So it must read all its keys on every call, and refuse what it does not compute.
  void (*configure)(const ConfigReader& json, ModelConfig& config);
  // For a sparse family: which of transformers' three names for the number of experts it reads.
  std::string_view expert_count_key{};
  // It reads these itself. Other families refuse a config that needs them.
  bool reads_layer_types = false;
  bool reads_partial_rope = false;
  bool ignores_own_code = false;  // auto_map names code that transformers has since taken in
  Wrapper wrapper{};
};

// clang-format off
#define GRAPPE_FOR_EACH_FAMILY(FAMILY) \
  FAMILY(deepseek_v3) \
  FAMILY(gemma3_text) \
  FAMILY(glm4_moe) \
  FAMILY(gpt_oss) \
  FAMILY(granite) \
  FAMILY(granitemoe) \
  FAMILY(llama) \
  FAMILY(mistral) \
  FAMILY(mixtral) \
  FAMILY(olmo2) \
  FAMILY(olmo3) \
  FAMILY(olmoe) \
  FAMILY(phi3) \
  FAMILY(qwen2) \
  FAMILY(qwen3) \
  FAMILY(qwen3_5_moe_text) \
  FAMILY(qwen3_5_text) \
  FAMILY(qwen3_moe) \
  FAMILY(smollm3)
// clang-format on

namespace families {
#define GRAPPE_DECLARE_FAMILY(name) Family name();
GRAPPE_FOR_EACH_FAMILY(GRAPPE_DECLARE_FAMILY)
#undef GRAPPE_DECLARE_FAMILY
}  // namespace families

inline std::vector<Family> all_families() {
#define GRAPPE_LIST_FAMILY(name) families::name(),
  return {GRAPPE_FOR_EACH_FAMILY(GRAPPE_LIST_FAMILY)};
#undef GRAPPE_LIST_FAMILY
}

}  // namespace grappe
