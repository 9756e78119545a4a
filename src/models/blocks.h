// The blocks that families build their models from, under Hugging Face's tensor names.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "models/model_config.h"

namespace grappe {

// Each method declares the parameters that it uses. `name` is the module's, such as "model.norm".
class Blocks {
 public:
  Blocks(Builder& builder, const ModelConfig& config) : builder_(builder), config_(config) {}

  ValueId embedding();
  // Starts a new block of the graph, and returns the prefix of that layer's modules.
  std::string begin_layer(size_t index);
  ValueId norm(const std::string& name, ValueId x);
  ValueId attention(const std::string& name, const AttentionSpec& spec, ValueId x);
  ValueId linear_attention(const std::string& name, const LinearAttentionSpec& spec, ValueId x);
  ValueId mlp(const std::string& name, const MlpSpec& spec, ValueId x);
  ValueId experts(const std::string& name, const ExpertsSpec& spec, ValueId x);
  ValueId mlp_or_experts(const std::string& name, const LayerSpec& layer, ValueId x) {
    return layer.experts ? experts(name, *layer.experts, x) : mlp(name, layer.mlp, x);
  }
  ValueId add(ValueId a, ValueId b) { return builder_.apply(ops::Add{}, {a, b}); }
  ValueId scaled(ValueId x, float factor) { return builder_.apply(ops::Scale{factor}, {x}); }
  // Starts the last block, with the final norm and the head's weight.
  ModelOutput output(ValueId x);

 private:
  using Parts = std::vector<Builder::Rows>;

  ValueId linear(ValueId x, int64_t inputs, const Parts& outputs, Placement split, bool has_bias);
  ValueId project_heads(const std::string& name, const AttentionSpec& spec, ValueId x);
  ValueId norm_heads(const std::string& name, const AttentionSpec& spec, ValueId qkv);
  ValueId project_latent_heads(const std::string& name, const AttentionSpec& spec, ValueId x);
  std::pair<ValueId, ValueId> route(const std::string& name, const ExpertsSpec& spec, ValueId x);
  ValueId norm_weight(const std::string& name, int64_t size);
  ValueId vocabulary_matrix(const std::string& name);
  ValueId rope_table(const AttentionSpec& spec);

  Builder& builder_;
  const ModelConfig& config_;
  ValueId embedding_table_ = kNoValue;
  // Layers with the same RoPE settings and rotated size share a table.
  std::vector<std::pair<const AttentionSpec*, ValueId>> rope_tables_;
};

// The pre-norm decoder of Llama, which most families are.
ModelOutput llama_forward(Builder& builder, const ModelConfig& config);

// What llama.cpp calls the tensors of these blocks.
Renamings gguf_tensor_names();

}  // namespace grappe
