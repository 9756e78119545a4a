// Maps between a model's tensors and those of its published files. They differ for experts, which
// Grappe holds as one matrix for each matmul of a layer, and in some families' names.
#pragma once

#include <vector>

#include "interop/tensor_views.h"
#include "interop/weight_files.h"
#include "models/model_config.h"

namespace grappe {

// The result refers to `weights`.
std::vector<FileTensor> published_tensors(const ModelConfig& model, const TensorSource& weights);

// Takes a tensor from the files, in the family's published form or as transformers holds it.
MatrixReader take_published(WeightFiles& files, const NamedTensor& tensor,
                            const PublishedForm& form);

// From the name of a text model's tensor to its name in a multimodal model's files, and back. The
// second also takes the names that transformers uses in memory.
std::string wrapped_name(const std::string& name, const Wrapper& wrapper);
std::string unwrapped_name(const std::string& name, const Wrapper& wrapper);

std::string renamed(std::string name, const Renamings& renamings);

}  // namespace grappe
