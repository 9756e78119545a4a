// LoRA as a pass over any model's graph: it freezes the model, and adds the adapters that train.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/run_config.h"
#include "ir/builder.h"

namespace grappe {

// All that decides what an adapter computes.
struct LoraSpec {
  int rank = 0;
  double alpha = 0;
  // As in PEFT, each is a module's whole name, or the end of it after a dot.
  std::vector<std::string> targets{};
  Range added_tokens{};            // the ids whose rows train, in the embedding and in the head
  BaseType base = BaseType::fp32;  // to which the weights of the linear layers are rounded

  double scale() const { return alpha / rank; }
  bool adapts(std::string_view module) const;
  bool operator==(const LoraSpec&) const = default;
};

// An adapter's tensors have the name of their module, and then one of these, as in PEFT.
constexpr std::string_view kLoraA = ".lora_A.weight";  // [rank, inputs]
constexpr std::string_view kLoraB = ".lora_B.weight";  // [outputs, rank]
constexpr std::string_view kAddedRows = ".token_adapter.trainable_tokens_delta";
// The same for the base's tensors.
constexpr std::string_view kWeight = ".weight";

// The parameter groups of a graph that has frozen parts.
constexpr int32_t kTrainedGroup = 0;
constexpr int32_t kFrozenGroup = 1;
constexpr int32_t kBaseGroup = 2;         // the frozen linear layers, which lora.base is for
constexpr int32_t kRoutingBiasGroup = 3;  // these two hold fp32 in either precision
constexpr int32_t kFrozenRoutingBiasGroup = 4;
constexpr int32_t kMatrixGroup = 5;  // the trained matrices of the blocks, under Muon

// Takes a graph that ends at the hidden states. The rows of the added tokens must be zero in the
// frozen embedding and head.
void add_lora(Graph& graph, ModelOutput& output, const LoraSpec& lora);

// The modules that can have an adapter, for such a graph. The experts of a layer count as one
// module for each matmul, and their adapters' rows are stacked as their own are.
std::vector<std::string> linear_modules(const Graph& graph);

}  // namespace grappe
