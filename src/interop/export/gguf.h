#pragma once

#include "interop/export/destination.h"
#include "interop/export/gguf_header.h"
#include "interop/model_description.h"

namespace grappe {

// Writes one file for llama.cpp. It never replaces a file of another kind.
void export_gguf(const ModelDescription& model, const TensorSource& weights, DType type,
                 const ExportDestination& destination);

// Rejects a tokenizer that llama.cpp has no name for.
void describe_tokenizer(const ModelDescription& model, GgufHeader& header);

}  // namespace grappe
