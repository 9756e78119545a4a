// All that decides what a model computes, as its family has read it from config.json.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "ir/builder.h"
#include "models/rope.h"

namespace grappe {

struct AttentionSpec {
  Heads heads{};
  float softmax_scale = 0;
  RopeConfig rope{};
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  bool has_qk_norm = false;
};

struct MlpSpec {
  int64_t width = 0;
  bool has_bias = false;
};

struct LayerSpec {
  AttentionSpec attention{};
  MlpSpec mlp{};
};

// How a model is described in GGUF, for llama.cpp.
struct GgufSpec {
  std::string architecture{};
  // Each part of a Hugging Face tensor name, with what takes its place.
  std::vector<std::pair<std::string, std::string>> tensor_names{};
  std::map<std::string, double> numbers{};  // further keys, without the architecture's prefix
  bool interleaves_rope_pairs = false;      // it rotates neighbouring dimensions together
  bool takes_rope_factors = false;          // as a tensor, which can express any RoPE scaling
  std::string unsupported{};                // a setting that llama.cpp lacks for this family
};

struct ModelConfig {
  std::string family{};
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  std::vector<LayerSpec> layers{};
  float norm_eps = 1e-6F;
  bool tied_embeddings = false;
  int32_t padding_id = -1;

  float init_deviation = 0.02F;
  int64_t max_positions = 0;
  std::vector<int32_t> end_ids{};  // the first one ends each document

  // The values that a run must keep from start to end, under their config.json names.
  Json architecture{};
  GgufSpec gguf{};
  std::function<ModelOutput(Builder&, const ModelConfig&)> forward{};

  // The first layer's attention, for settings that all layers share in every supported family.
  const AttentionSpec& attention() const { return layers.front().attention; }
  std::vector<NamedTensor> tensors() const;
  int64_t parameter_count() const;
};

}  // namespace grappe
