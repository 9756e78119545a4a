// Reads the keys that all families share as a Llama would, and then lets the family read its own.
#include "models/config_json.h"

#include <array>
#include <cmath>

#include "base/text.h"
#include "models/blocks.h"
#include "models/family.h"
#include "models/rope_config.h"

namespace grappe {
namespace {

constexpr int64_t kMaxVocabulary = 1 << 24;

Family family_of(const ConfigReader& json) {
  const std::string type = json.text("model_type", "");
  std::vector<std::string> names;
  std::vector<std::string> wrappers;
  for (const Family& family : all_families()) {
    if (family.model_type == type) return family;
    names.emplace_back(family.model_type);
    if (family.wrapper.model_type.empty()) continue;
    wrappers.emplace_back(family.wrapper.model_type);
    if (wrappers.back() == type)
      json.refuse("model_type", fmt::format("that is a multimodal model, which can only come from "
                                            "a folder. For its text model, write {}",
                                            family.model_type));
  }
  json.refuse("model_type", fmt::format("Grappe knows {}, and the text models within {}",
                                        join(names, ", "), join(wrappers, ", ")));
}

// Transformers 5 gives some families a RoPE for each type of layer, where 4 has a second theta.
Json with_one_rope(Json config, const std::string& origin) {
  const Json by_type = member(config, "rope_parameters");
  if (!by_type.contains("full_attention") && !by_type.contains("sliding_attention")) return config;
  const Json& local = member(by_type, "sliding_attention");
  if (const Json& type = member(local, "rope_type"); !type.is_null() && type != "default")
    reject(
        "{}: rope_parameters.sliding_attention is not supported: Grappe scales only the RoPE of "
        "full attention",
        origin);
  if (local.contains("rope_theta")) config["rope_local_base_freq"] = local["rope_theta"];
  config["rope_parameters"] = member(by_type, "full_attention");
  if (config["rope_parameters"].is_object() && member(config, "rope_scaling").is_object()) {
    config["rope_parameters"].update(config["rope_scaling"]);
    config.erase("rope_scaling");
  }
  return config;
}

// Transformers 4 takes LongRoPE only with its type under this key, and the original context
// outside.
void respell_longrope(Json& rope, Json& config) {
  constexpr const char* kOriginal = "original_max_position_embeddings";
  if (rope.contains(kOriginal)) config.emplace(kOriginal, rope[kOriginal]);
  rope.erase(kOriginal);
  rope.erase("rope_type");
  rope["type"] = "longrope";
}

// As in transformers: rope_scaling wins over rope_parameters, and a theta inside over one outside.
Json with_classic_rope(const Json& given, const std::string& origin) {
  Json config = with_one_rope(given, origin);
  const bool has_scaling = !member(config, "rope_scaling").empty();
  Json rope = member(config, has_scaling ? "rope_scaling" : "rope_parameters");
  config.erase("rope_parameters");
  if (rope.is_null()) return config;
  if (rope.is_object()) {
    for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
      if (rope.contains(key)) config[key] = rope[key];
      rope.erase(key);
    }
    if (!rope.contains("rope_type") && rope.contains("type")) rope["rope_type"] = rope["type"];
    if (rope.empty() || rope == Json{{"rope_type", "default"}}) rope = nullptr;
    if (member(rope, "rope_type") == "longrope" || member(rope, "rope_type") == "su")
      respell_longrope(rope, config);
  }
  config["rope_scaling"] = rope;
  return config;
}

constexpr std::array kExpertCountKeys = {"n_routed_experts", "num_experts", "num_local_experts"};

Json with_expert_count_key(Json config, const Family& family, const std::string& origin) {
  for (const char* key : kExpertCountKeys) {
    if (family.expert_count_key.empty() || key == family.expert_count_key || !config.contains(key))
      continue;
    const Json count = config[key];
    if (const Json& other = member(config, family.expert_count_key);
        !other.is_null() && other != count)
      reject("{}: {} and {} both give the number of experts. Keep only the second", origin, key,
             family.expert_count_key);
    config.erase(key);
    config[family.expert_count_key] = count;
  }
  return config;
}

void apply_overrides(const Json& changes, Json& config) {
  for (const auto& [key, value] : changes.items()) {
    // TOML has no null, so `false` stands for it.
    const bool nullable = key == "sliding_window" || key == "rope_scaling" ||
                          key == "pad_token_id" || key == "q_lora_rank";
    config[key] = nullable && value == false ? Json() : value;
  }
}

Heads read_heads(const ConfigReader& json, int64_t hidden) {
  const int64_t query = json.count("num_attention_heads", 4096);
  const int64_t key_value = json.count("num_key_value_heads", 4096, query);
  if (query % key_value != 0) {
    json.refuse("num_key_value_heads",
                fmt::format("it must divide num_attention_heads ({})", query));
  }
  if (hidden % query != 0 && !json.has("head_dim")) {
    json.refuse("num_attention_heads", fmt::format("it must divide hidden_size ({})", hidden));
  }
  const int64_t size = json.count("head_dim", 1024, hidden / query);
  if (size % 2 != 0 || size > 1024) {
    json.refuse(
        json.has("head_dim") ? "head_dim" : "num_attention_heads",
        fmt::format("a head has {} dimensions, and must have an even number up to 1024", size));
  }
  return {.query = static_cast<int32_t>(query),
          .key_value = static_cast<int32_t>(key_value),
          .size = static_cast<int32_t>(size)};
}

void read_token_ids(const ConfigReader& json, ModelConfig& config) {
  const auto is_in_vocabulary = [&](const Json& id, int64_t lowest) {
    return id.is_number_integer() && id.get<int64_t>() >= lowest &&
           id.get<int64_t>() < config.vocabulary;
  };
  const std::string why = fmt::format("it must be an id below vocab_size ({})", config.vocabulary);
  if (json.has("pad_token_id")) {
    const Json& id = json.value("pad_token_id");
    if (!is_in_vocabulary(id, -config.vocabulary)) json.refuse("pad_token_id", why);
    config.padding_id =
        static_cast<int32_t>((id.get<int64_t>() + config.vocabulary) % config.vocabulary);
  }
  // This is one id or a list, and the JSON library iterates over either. An id beyond the
  // vocabulary matters only for text data, whose tokens are checked later.
  for (const Json& id : json.value("eos_token_id")) {
    if (!id.is_number_integer() || id < 0 || id > kMaxVocabulary) json.refuse("eos_token_id", why);
    config.end_ids.push_back(id.get<int32_t>());
  }
}

void refuse_unsupported(const ConfigReader& json, const Family& family) {
  const bool reads_activation = Json::parse(family.defaults_json).contains("hidden_activation");
  if (!reads_activation && json.text("hidden_act", "silu") != "swish")
    json.require("hidden_act", "silu");
  json.require("attention_dropout", 0);
  json.require("is_causal", true);
  json.require("rope_interleaved", false);
  json.require("architectures", Json::array({family.architecture}));
  const Json& method = member(json.value("quantization_config"), "quant_method");
  if (method != "fp8" && method != "mxfp4")
    json.refuse_if_set("quantization_config",
                       "Grappe reads weights in fp32, fp16, bf16, block-wise fp8 and MXFP4");
  if (!family.ignores_own_code)
    json.refuse_if_set("auto_map", "the model is defined by Python code of its own");
  if (!family.reads_partial_rope) json.require("partial_rotary_factor", 1);
  if (family.reads_layer_types) return;
  for (const Json& type : json.value("layer_types")) {
    if (type != "full_attention") json.refuse("layer_types", "all must be \"full_attention\"");
  }
}

ModelConfig read_logged(const Json& merged, const std::string& origin, ConfigReader::Log& log) {
  ConfigReader json(merged, origin, &log);
  const Family family = family_of(json);
  json.set_defaults(Json::parse(family.defaults_json));
  const ConfigReader unrecorded = json.unrecorded();
  refuse_unsupported(json, family);

  ModelConfig config{.family = std::string(family.model_type), .forward = llama_forward};
  config.hidden = json.count("hidden_size", kMaxWidth);
  LayerSpec layer;
  layer.mlp.width = json.count("intermediate_size", kMaxWidth);
  const int64_t layers = json.count("num_hidden_layers", kMaxLayers);
  layer.attention.heads = read_heads(json, config.hidden);
  layer.attention.softmax_scale = layer.attention.heads.usual_softmax_scale();
  config.vocabulary = json.count("vocab_size", kMaxVocabulary);
  config.norm_eps = static_cast<float>(json.positive("rms_norm_eps", 1e-6));
  config.tied_embeddings = json.flag("tie_word_embeddings", false);
  config.init_deviation = static_cast<float>(unrecorded.positive("initializer_range", 0.02));
  config.max_positions = unrecorded.count("max_position_embeddings", int64_t{1} << 40);
  config.rope = read_rope(unrecorded, config.max_positions);
  layer.attention.rope = config.rope;
  config.layers.assign(layers, layer);
  read_token_ids(json, config);
  config.gguf = {.architecture = config.family, .tensor_names = gguf_tensor_names()};
  family.configure(json, config);
  config.published.wrapper = family.wrapper;
  for (const LayerSpec& each : config.layers)
    check_rope_factors(json, each.attention.rope, each.attention.rotated());

  config.architecture = log.values;
  config.architecture.update({{"model_type", config.family},
                              {"pad_token_id", config.padding_id},
                              {"rope_theta", config.rope.theta},
                              {"rope_scaling", describe_scaling(config.rope)}});
  return config;
}

// The keys that the family reads, and those of transformers that have no effect here.
std::set<std::string> keys_of(const Family& family) {
  ConfigReader::Log log{.keys = {"bos_token_id", "dtype", "max_window_layers", "pretraining_tp",
                                 "rope_parameters", "torch_dtype", "transformers_version",
                                 "use_cache"}};
  if (!family.expert_count_key.empty())
    log.keys.insert(kExpertCountKeys.begin(), kExpertCountKeys.end());
  const Json smallest = {{"model_type", family.model_type}, {"hidden_size", 4},
                         {"intermediate_size", 1},          {"num_hidden_layers", 1},
                         {"num_attention_heads", 1},        {"vocab_size", 1}};
  read_logged(merge_model_json(nullptr, smallest, ""), "", log);
  return log.keys;
}

}  // namespace

void check_override_key(const std::string& key, const Json& base, const Json& merged,
                        const std::string& place) {
  const Family own = family_of(ConfigReader(merged, place));
  const std::set<std::string> keys = keys_of(own);
  if (base.contains(key) || keys.contains(key)) return;
  if (key == "text_config")
    reject("{}: write the keys of text_config directly under [model.config]", place);
  std::vector<std::string> others;
  for (const Family& family : all_families()) {
    if (keys_of(family).contains(key)) others.emplace_back(family.model_type);
  }
  if (!others.empty())
    reject(
        "{}: model.config.{} has no effect on {}. Remove it, or set model_type to a family that "
        "has it: {}",
        place, key, own.model_type, join(others, ", "));
  reject("{}: unknown key model.config.{}. Did you mean {}?", place, key,
         nearest(key, std::vector(keys.begin(), keys.end())));
}

Json merge_model_json(const Json& base, const Json& overrides, const std::string& origin) {
  Json config = base.is_null() ? Json{{"model_type", "llama"}} : with_classic_rope(base, origin);
  if (overrides.contains("model_type")) config["model_type"] = overrides["model_type"];
  const Family family = family_of(ConfigReader(config, origin));
  config = with_expert_count_key(std::move(config), family, origin);
  apply_overrides(with_expert_count_key(with_classic_rope(overrides, origin), family, origin),
                  config);
  Json defaults = Json::parse(family.defaults_json);
  if (base.is_null()) {
    defaults.erase("vocab_size");  // the tokenizer decides it
    config.emplace("num_key_value_heads", member(config, "num_attention_heads"));
    for (const char* key : {"bos_token_id", "eos_token_id"}) config.emplace(key, nullptr);
    if (defaults.contains("pad_token_id")) config.emplace("pad_token_id", nullptr);
    if (!family.reads_layer_types) config.emplace("sliding_window", nullptr);
  }
  if (overrides.contains("num_hidden_layers") && !overrides.contains("layer_types")) {
    refuse_unsupported(ConfigReader(config, origin), family);
    config.erase("layer_types");
  }
  if (member(config, "architectures").is_null()) config["architectures"] = {family.architecture};
  for (const auto& [key, value] : defaults.items()) config.emplace(key, value);
  return config;
}

ModelConfig read_model_config(const Json& merged, const std::string& origin) {
  ConfigReader::Log log;
  return read_logged(merged, origin, log);
}

}  // namespace grappe
