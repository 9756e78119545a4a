// Joins a frozen base and its adapter into one source of tensors, in the form that each use needs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/resharding.h"
#include "compile/passes/add_lora.h"

namespace grappe {

struct Adapter {
  LoraSpec lora;
  SharedTensors tensors;  // under the names that add_lora gives them
};

// Whether a tensor of that name belongs to an adapter, and not to its base.
bool is_of_adapter(std::string_view name);

// What a run starts from: the matrices of `earlier`, or else new ones. The rows of added tokens are
// those that the base has, with `earlier`.
Adapter initial_adapter(const SharedTensors& base, const LoraSpec& lora,
                        std::span<const NamedTensor> tensors, uint64_t seed,
                        const std::optional<Adapter>& earlier);

// For a graph with that adapter. The base has zeros in the rows of the added tokens.
SharedTensors weights_to_train(const SharedTensors& base, const Adapter& adapter);

// For a graph whose adapter has no added tokens: their rows are in the base.
SharedTensors weights_to_infer(const SharedTensors& base, const Adapter& adapter,
                               std::vector<std::string> linear_modules);

// For a graph without an adapter: the model that was trained, in fp32. It takes only whole rows.
SharedTensors merged_weights(const SharedTensors& base, const Adapter& adapter,
                             const std::vector<std::string>& linear_modules,
                             std::span<const NamedTensor> tensors);

}  // namespace grappe
