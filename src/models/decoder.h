#pragma once

#include "ir/builder.h"
#include "models/model_config.h"

namespace grappe {

// The pre-norm decoder that Llama, Mistral and Qwen share, under Hugging Face's tensor names.
Graph build_decoder(const ModelConfig& config, const GraphRequest& request);

}  // namespace grappe
