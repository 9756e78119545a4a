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
  // Gets the config as a Llama without biases, and changes what sets the family apart. Each key
  // that it reads thereby becomes known to [model.config], and each value becomes one that a resume
  // must keep. So it reads all its keys each time, and refuses what it does not compute.
  void (*configure)(const ConfigReader& json, ModelConfig& config);
};

// clang-format off
#define GRAPPE_FOR_EACH_FAMILY(FAMILY) \
  FAMILY(granite) \
  FAMILY(llama) \
  FAMILY(mistral) \
  FAMILY(qwen2) \
  FAMILY(qwen3)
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
