// A model's tensors are whatever its forward function declares.
#include "models/model_config.h"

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

}  // namespace grappe
