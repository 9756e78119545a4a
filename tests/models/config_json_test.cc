// Tests the parsing of Hugging Face's config.json, and the parameter counts of published models.
#include "models/config_json.h"

#include "models/wrapper_config.h"
#include "plan/workload.h"
#include "support/expect.h"
#include "support/samples.h"

namespace grappe::test {
namespace {

ModelConfig stored(const Json& changes, const Json& overrides = Json::object()) {
  return read_model_config(merge_model_json(tiny_model_json(changes), overrides, "config.json"),
                           "config.json");
}

std::vector<float> table(const ModelConfig& config) {
  return rope_table(config.attention().rope, 64, 50);
}

TEST(ModelConfig, BothSpellingsOfRopeMeanTheSame) {
  for (Json scaling :
       {Json{{"rope_type", "linear"}, {"factor", 4}}, Json{{"type", "yarn"}, {"factor", 4}},
        Json{{"rope_type", "llama3"},
             {"factor", 8},
             {"low_freq_factor", 1},
             {"high_freq_factor", 4}}}) {
    const ModelConfig classic = stored({{"rope_theta", 5e5}, {"rope_scaling", scaling}});
    scaling["rope_theta"] = 5e5;
    const ModelConfig modern = stored({{"rope_parameters", scaling}});
    EXPECT_EQ(table(classic), table(modern));
    EXPECT_EQ(classic.architecture, modern.architecture);
    EXPECT_NE(table(classic), table(stored({{"rope_theta", 5e5}})));
  }
}

TEST(ModelConfig, AnOverrideWinsInEitherSpelling) {
  const Json modern = {
      {"rope_parameters", {{"rope_type", "linear"}, {"factor", 2}, {"rope_theta", 100}}}};
  EXPECT_EQ(stored(modern, {{"rope_theta", 7}}).attention().rope.theta, 7);
  EXPECT_EQ(stored(modern, {{"rope_theta", 7}}).attention().rope.factor, 2);
  EXPECT_EQ(stored(modern, {{"rope_scaling", false}}).attention().rope.factor, 1);
  EXPECT_EQ(stored({{"rope_theta", 7}}, modern).attention().rope.theta, 100);
}

TEST(ModelConfig, RefusesByNameWhatWouldChangeTheResult) {
  const std::vector<std::pair<std::string, Json>> cases = {
      {"model_type", {{"model_type", "gemma"}}},
      {"hidden_act", {{"hidden_act", "gelu"}}},
      {"attention_dropout", {{"attention_dropout", 0.1}}},
      {"partial_rotary_factor", {{"partial_rotary_factor", 0.5}}},
      {"partial_rotary_factor",
       {{"rope_parameters", {{"rope_type", "default"}, {"partial_rotary_factor", 0.5}}}}},
      {"rope_type", {{"rope_scaling", {{"rope_type", "dynamic"}, {"factor", 2}}}}},
      {"rope_type", {{"rope_scaling", {{"type", "proportional"}}}}},
      {"final_logit_softcapping", {{"model_type", "gemma3_text"}, {"final_logit_softcapping", 30}}},
      {"resid_pdrop", {{"model_type", "phi3"}, {"pad_token_id", 0}, {"resid_pdrop", 0.1}}},
      {"rope_scaling", {{"rope_scaling", {{"type", "longrope"}, {"long_factor", {1.0}}}}}},
      {"linear_conv_kernel_dim",
       {{"model_type", "qwen3_5_text"}, {"head_dim", 8}, {"linear_conv_kernel_dim", 5}}},
      {"use_sliding_window", {{"model_type", "qwen2"}, {"use_sliding_window", true}}},
      {"layer_types",
       {{"model_type", "qwen3"}, {"layer_types", {"full_attention", "sliding_attention"}}}},
      {"quantization_config", {{"quantization_config", {{"bits", 4}}}}},
      {"architectures", {{"architectures", {"LlamaForSequenceClassification"}}}},
      {"num_key_value_heads", {{"num_key_value_heads", 3}}},
      {"head_dim", {{"head_dim", 5}}},
      {"hidden_size", {{"hidden_size", "24"}}},
      {"pad_token_id", {{"pad_token_id", 101}}}};
  for (const auto& refused : cases) EXPECT_REJECTED(stored(refused.second), refused.first + " = ");
  EXPECT_EQ(stored({{"model_type", "mistral"}}, {{"sliding_window", false}}).family, "mistral");
}

TEST(ModelConfig, AnUnsupportedModelIsToldWhatIsSupported) {
  EXPECT_REJECTED(stored({{"model_type", "lfm2"}}),
                  "qwen3_moe, smollm3, and the text models within gemma3");
  EXPECT_REJECTED(stored({{"model_type", "gemma3"}}), "For its text model, write gemma3_text");
}

TEST(ModelConfig, AKeyWithoutEffectOnItsFamilyIsRefused) {
  const auto check = [](const char* family, const std::string& key, const Json& base = nullptr) {
    check_override_key(key, base, {{"model_type", family}}, "run.toml:3");
  };
  EXPECT_REJECTED(check("llama", "hiden_size"), "Did you mean hidden_size?");
  EXPECT_REJECTED(check("llama", "num_experts"), "has no effect on llama");
  EXPECT_REJECTED(check("mixtral", "n_shared_experts"), "that has it: deepseek_v3, glm4_moe");
  EXPECT_REJECTED(check("qwen2", "mlp_bias"), "has no effect on qwen2");
  EXPECT_NO_THROW(check("mixtral", "num_experts"));
  EXPECT_NO_THROW(check("qwen2", "sliding_window"));
  EXPECT_NO_THROW(check("llama", "num_experts", {{"num_experts", 1}}));
}

TEST(ModelConfig, SlipsInTheKeysOfExpertsAreNamed) {
  EXPECT_REJECTED(
      tiny_model({{"model_type", "mixtral"}, {"num_local_experts", 8}, {"num_experts", 4}}),
      "both give the number of experts");
  EXPECT_REJECTED(tiny_model({{"model_type", "qwen3_moe"}, {"num_experts", 4}}),
                  "num_experts is only 4. That value is the family's default");
}

TEST(Decoder, HasThePublishedParameterCounts) {
  const auto count = [](const char* json) { return stored(Json::parse(json)).parameter_count(); };
  EXPECT_EQ(
      count(
          R"({"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
                      "num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": null, "tie_word_embeddings": true})"),
      134'515'008);
  EXPECT_EQ(
      count(
          R"({"vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
                      "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": null})"),
      8'030'261'248);
}

// Each config has the keys of the published one that decide its size, and the counts are those of
// the published text models.
TEST(Decoder, NewerFamiliesHaveThePublishedParameterCounts) {
  const std::map<int64_t, const char*> configs = {
      {999'885'952, R"({"model_type": "gemma3_text", "vocab_size": 262144, "hidden_size": 1152,
         "intermediate_size": 6912, "num_hidden_layers": 26, "num_attention_heads": 4,
         "num_key_value_heads": 1, "sliding_window": 512})"},
      {3'880'263'168, R"({"model_type": "gemma3", "eos_token_id": [1, 106], "text_config": {
         "model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240,
         "num_hidden_layers": 34, "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
         "sliding_window": 1024}})"},
      {3'821'079'552, R"({"model_type": "phi3", "vocab_size": 32064, "hidden_size": 3072,
         "intermediate_size": 8192, "num_hidden_layers": 32, "num_attention_heads": 32,
         "sliding_window": 2047, "auto_map": {"AutoConfig": "configuration_phi3.Phi3Config"}})"},
      {7'298'617'344, R"({"model_type": "olmo2", "vocab_size": 100352, "hidden_size": 4096,
         "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32})"},
      {7'241'732'096, R"({"model_type": "mistral", "vocab_size": 32000, "hidden_size": 4096,
         "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32})"},
      {752'393'024, R"({"model_type": "qwen3_5", "tie_word_embeddings": true, "text_config": {
         "model_type": "qwen3_5_text", "vocab_size": 248320, "hidden_size": 1024,
         "intermediate_size": 3584, "num_hidden_layers": 24, "num_attention_heads": 8,
         "num_key_value_heads": 2, "linear_num_value_heads": 16, "rope_parameters": {
         "mrope_interleaved": true, "mrope_section": [11, 11, 10], "rope_type": "default",
         "rope_theta": 10000000, "partial_rotary_factor": 0.25}}})"}};
  for (const auto& [count, text] : configs) {
    const Json merged = merge_model_json(unwrap_config(Json::parse(text)).text, Json::object(), "");
    EXPECT_EQ(read_model_config(merged, "").parameter_count(), count) << text;
  }
}

}  // namespace
}  // namespace grappe::test
