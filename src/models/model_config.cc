// A model's tensors are whatever its forward function declares.
#include "models/model_config.h"

#include <algorithm>

namespace grappe {
namespace {

Graph declare_parameters(const ModelConfig& config) {
  Builder builder({});
  config.forward(builder, config);
  return builder.finish();
}

}  // namespace

std::vector<NamedTensor> ModelConfig::tensors() const {
  return declare_parameters(*this).named_tensors();
}

int64_t ModelConfig::parameter_count() const { return declare_parameters(*this).parameter_count(); }

int64_t ModelConfig::active_parameter_count() const {
  int64_t count = 0;
  for (const NamedTensor& tensor : tensors()) {
    const int64_t size = tensor.shape.size();
    count += tensor.experts > 0 ? size / tensor.experts * experts()->router.choices : size;
  }
  return count;
}

const ExpertsSpec* ModelConfig::experts() const {
  for (const LayerSpec& layer : layers) {
    if (layer.experts) return &*layer.experts;
  }
  return nullptr;
}

const LinearAttentionSpec* ModelConfig::linear_attention() const {
  for (const LayerSpec& layer : layers) {
    if (layer.linear_attention) return &*layer.linear_attention;
  }
  return nullptr;
}

int ModelConfig::sparse_layers() const {
  return static_cast<int>(std::ranges::count_if(
      layers, [](const LayerSpec& layer) { return layer.experts.has_value(); }));
}

}  // namespace grappe
