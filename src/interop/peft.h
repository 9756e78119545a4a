// Reads and describes LoRA adapters in the format of Hugging Face's PEFT.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "interop/lora_weights.h"
#include "interop/model_description.h"
#include "interop/model_folder.h"
#include "interop/tensor_views.h"

namespace grappe {

constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
constexpr std::string_view kPeftPrefix = "base_model.model.";  // of its tensors' names

struct PeftAdapter {
  Adapter adapter;   // its targets are the whole names of the modules that it has matrices for
  std::string base;  // the folder or hub id that it names, if any
  double dropout = 0;
  uint64_t fingerprint = 0;
  Path file;
  std::map<std::string, Shape> shapes;

  // Rejects an adapter that has other tensors than these, or other shapes.
  void require_tensors(std::span<const NamedTensor> tensors) const;
  // Call it once the model is known, since PEFT's rows follow those of the model's own files.
  void reorder_for(const ModelConfig& model);
};

// Rejects, by name, each option and each kind of tensor that Grappe does not compute.
PeftAdapter open_adapter(ModelFolder& folder);

// The text of adapter_config.json. `base` is a path, or a hub id that may have a revision.
std::string adapter_config_text(const LoraSpec& lora, const std::string& base,
                                const ModelDescription& model,
                                std::span<const NamedTensor> tensors);

// The adapter's tensors as PEFT's file has them. The result refers to the adapter.
std::vector<FileTensor> peft_tensors(const Adapter& adapter, const ModelDescription& model,
                                     std::span<const NamedTensor> tensors);

}  // namespace grappe
