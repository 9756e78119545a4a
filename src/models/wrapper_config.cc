// Some keys may stand on either level, and are kept equal on both.
#include "models/wrapper_config.h"

#include <algorithm>
#include <array>

#include "models/family.h"

namespace grappe {
namespace {

// Where both levels have one of these, transformers' wrappers follow the outer.
constexpr std::array kSharedKeys = {
    "bos_token_id", "eos_token_id",        "pad_token_id",       "dtype",
    "torch_dtype",  "tie_word_embeddings", "quantization_config"};

}  // namespace

UnwrappedConfig unwrap_config(const Json& stored) {
  const std::vector<Family> families = all_families();
  const auto family = std::ranges::find_if(families, [&](const Family& each) {
    return !each.wrapper.model_type.empty() &&
           member(stored, "model_type") == Json(each.wrapper.model_type);
  });
  if (family == families.end() || !member(stored, "text_config").is_object())
    return {.text = stored, .wrapper = nullptr};
  UnwrappedConfig parts{.text = stored["text_config"], .wrapper = stored};
  parts.wrapper.erase("text_config");
  parts.text.erase("architectures");
  parts.text.emplace("model_type", family->model_type);
  for (const char* key : kSharedKeys) {
    if (!member(stored, key).is_null()) parts.text[key] = stored[key];
  }
  // The size of the stored embedding is needed before any other default is applied.
  const Json defaults = Json::parse(family->defaults_json);
  if (defaults.contains("vocab_size")) parts.text.emplace("vocab_size", defaults["vocab_size"]);
  return parts;
}

Json wrap_config(const UnwrappedConfig& parts) {
  if (parts.wrapper.is_null()) return parts.text;
  Json whole = parts.wrapper;
  for (const char* key : kSharedKeys) {
    whole.erase(key);
    if (!member(parts.text, key).is_null()) whole[key] = parts.text[key];
  }
  whole.erase("auto_map");
  whole["text_config"] = parts.text;
  whole["text_config"].erase("architectures");
  return whole;
}

}  // namespace grappe
