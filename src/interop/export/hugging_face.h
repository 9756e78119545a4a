// Exports a model, or its adapter alone, as a Hugging Face folder with safetensors weights.
#pragma once

#include "interop/export/destination.h"
#include "interop/lora_weights.h"
#include "interop/model_description.h"

namespace grappe {

// Holds only a few megabytes of the weights at a time. The destination must be new or empty, or an
// earlier export, which is replaced.
void export_folder(const ModelDescription& model, const TensorSource& weights,
                   std::span<const FileTensor> untrained, int64_t step, DType type,
                   int64_t max_shard_bytes, const ExportDestination& destination);

// PEFT's folder, with the model's tokenizer. `tensors` are the adapter's.
void export_adapter(const ModelDescription& model, const Adapter& adapter,
                    const std::vector<NamedTensor>& tensors, const std::string& base, int64_t step,
                    DType type, const ExportDestination& destination);

}  // namespace grappe
