// Decides what a [lora] table leaves open, and checks it against the model and any earlier adapter.
#pragma once

#include <optional>

#include "interop/model_description.h"
#include "interop/peft.h"

namespace grappe {

// Adds any rows that the adapter has to the model's vocabulary, and rejects an adapter that is for
// another model.
void fit_to_adapter(ModelDescription& model, PeftAdapter& peft);

// `earlier` is the adapter of lora.from.
LoraSpec resolve_lora(const RunConfig& config, const ModelDescription& model,
                      const std::optional<PeftAdapter>& earlier);

}  // namespace grappe
