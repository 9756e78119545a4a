// Exports a model and its tokenizer as a GGUF file for llama.cpp.
#pragma once

#include "interop/export/destination.h"
#include "interop/export/gguf_header.h"
#include "interop/model_description.h"

namespace grappe {

// Never replaces a file that is not GGUF.
void export_gguf(const ModelDescription& model, const TensorSource& weights, DType type,
                 const ExportDestination& destination);

// Rejects a tokenizer that llama.cpp has no name for.
void describe_tokenizer(const ModelDescription& model, GgufHeader& header);

}  // namespace grappe
