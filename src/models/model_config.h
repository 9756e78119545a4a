// All that decides what a model computes, as its family has read it from config.json.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "ir/builder.h"
#include "models/rope.h"

namespace grappe {

constexpr int64_t kMaxWidth = 1 << 20;
constexpr int64_t kMaxLayers = 1024;

// Multi-head latent attention (MLA) projects queries, keys and values through narrow vectors.
struct LatentSpec {
  int64_t query_rank = 0;  // 0 if the queries are projected directly
  int64_t key_value_rank = 0;
  ops::JoinLatentHeads head{};

  bool operator==(const LatentSpec&) const = default;
};

struct AttentionSpec {
  Heads heads{};
  float softmax_scale = 0;
  RopeConfig rope{};
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  bool has_qk_norm = false;
  bool norms_all_heads_together = false;  // and not each on its own
  bool has_sinks = false;
  bool has_gate = false;  // on its output, projected together with the queries
  bool is_fused = false;  // one module, qkv_proj, has all three projections
  int32_t window = 0;
  int32_t unrotated = 0;  // dimensions at the end of each head that RoPE leaves as they are
  std::optional<LatentSpec> latent{};

  int32_t rotated() const { return heads.size - unrotated; }
  bool operator==(const AttentionSpec&) const = default;
};

// A causal convolution and the gated delta rule (Gated DeltaNet).
struct LinearAttentionSpec {
  ops::DeltaHeads heads{};
  int64_t taps = 0;

  bool operator==(const LinearAttentionSpec&) const = default;
};

struct MlpSpec {
  int64_t width = 0;
  bool has_bias = false;
  bool is_gelu = false;
  bool is_fused = false;  // one module, gate_up_proj, has both projections

  bool operator==(const MlpSpec&) const = default;
};

struct ExpertsSpec {
  ops::Router router{};
  int64_t width = 0;
  int64_t shared_width = 0;   // of an MLP that all tokens pass through besides
  bool gates_shared = false;  // each token then has a weight for that MLP
  ops::Glu glu{};
  bool has_bias = false;  // in the router's linear layer and in the experts'
  std::string_view router_name = "gate";

  bool operator==(const ExpertsSpec&) const = default;
};

struct LayerSpec {
  AttentionSpec attention{};
  MlpSpec mlp{};
  std::optional<ExpertsSpec> experts{};                   // they take the place of the MLP
  std::optional<LinearAttentionSpec> linear_attention{};  // it takes the place of attention

  bool operator==(const LayerSpec&) const = default;
};

// The end of the name of a router's bias, which files hold in fp32.
constexpr std::string_view kRoutingBias = ".e_score_correction_bias";

// Each part of a tensor's name, with what takes its place. They apply in order.
using Renamings = std::vector<std::pair<std::string, std::string>>;

// A multimodal model that holds a family's text model. Its config.json has that as text_config.
struct Wrapper {
  std::string_view model_type{};
  // What its published files begin the text model's names with, in the place of "model." and
  // "lm_head.".
  std::string_view model_prefix{};
  std::string_view head_prefix{};
};
// What transformers' wrappers call their text model, in the place of "model.".
constexpr std::string_view kWrappedPrefix = "model.language_model.";

// How a family's published files hold their tensors, where Grappe holds them otherwise.
struct PublishedForm {
  enum class Experts : uint8_t {
    one_by_one,
    stacked,     // [experts, outputs, inputs]
    transposed,  // [experts, inputs, outputs], with gate and up alternating
  };

  Experts experts = Experts::one_by_one;
  Renamings names{};
  bool has_prediction_layers = false;  // after the last layer, for multi-token prediction
  Wrapper wrapper{};
  Json config_changes = Json::object();  // for an export's config.json
};

// How llama.cpp holds the tensors whose names have this ending, where it differs from Grappe.
struct GgufChange {
  std::string ending;
  std::function<float(float)> value{};
  // These two give Grappe's index for one of llama.cpp.
  std::function<int64_t(int64_t)> source_row{};
  std::function<int64_t(int64_t)> source_column{};
};

// How a model is described in GGUF, for llama.cpp.
struct GgufSpec {
  std::string architecture{};
  Renamings tensor_names{};
  std::vector<GgufChange> changes{};  // the first that matches applies
  // These four are further keys, without the architecture's prefix.
  std::map<std::string, double> numbers{};
  std::map<std::string, int64_t> counts{};
  std::map<std::string, bool> flags{};
  std::map<std::string, std::vector<int32_t>> lists{};
  bool interleaves_rope_pairs = false;  // it rotates neighbouring dimensions together
  bool takes_rope_factors = false;      // as a tensor, which can express any RoPE scaling
  bool takes_longrope = false;
  bool may_round_yarn = false;  // its published GGUF files ignore YaRN's truncate = false
  std::string unsupported{};    // a setting that llama.cpp lacks for this family
};

struct ModelConfig {
  std::string family{};
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  std::vector<LayerSpec> layers{};
  float norm_eps = 1e-6F;
  float norm_offset = 0;  // 1 where norms multiply by (1 + weight)
  bool tied_embeddings = false;
  int32_t padding_id = -1;
  RopeConfig rope{};  // as config.json gives it; a family may give some layers another

  float init_deviation = 0.02F;
  int64_t max_positions = 0;
  std::vector<int32_t> end_ids{};  // the first one ends each document

  // The values that a run must keep from start to end, under their config.json names.
  Json architecture{};
  double balance_weight = 0.001;  // router_aux_loss_coef
  PublishedForm published{};
  GgufSpec gguf{};
  std::function<ModelOutput(Builder&, const ModelConfig&)> forward{};

  // The first layer's attention, for the heads, which all layers share in every supported family.
  const AttentionSpec& attention() const { return layers.front().attention; }
  // Null if no layer has it. All that do have the same.
  const LinearAttentionSpec* linear_attention() const;
  std::vector<NamedTensor> tensors() const;
  int64_t parameter_count() const;
  // Those that one token uses.
  int64_t active_parameter_count() const;

  // Null for a dense model. All sparse layers have the same.
  const ExpertsSpec* experts() const;
  int sparse_layers() const;
  bool has_routing_bias() const { return experts() != nullptr && experts()->router.has_bias; }
};

}  // namespace grappe
