// The embedding lookup. Tensor ranks divide the vocabulary, and their results are summed.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct EmbeddingBackward;

// Gives zeros for ids outside this rank's part of the table.
struct Embedding {
  static constexpr std::string_view kName = "embedding";
  static constexpr OpRole kRole = OpRole::layer;
  using Backward = EmbeddingBackward;

  int32_t padding_id = -1;  // a row of the table that lookups do not train
  int32_t first_id = 0;     // of this rank's part of the vocabulary

  static void declare(Signature& s) {
    const TensorType ids = s.token_input("ids");
    const TensorType table = s.input("table");
    s.output("x", {.rows = ids.rows, .columns = table.columns, .type = table.type});
  }
  static Cost cost(const OperandTypes& operands) {
    return {.bytes = 2 * operands.outputs[0].bytes()};
  }
  ShardingRule shard(ShardingContext& context) {
    if (context.placements[1] != Placement::replicated) {
      first_id = context.first_row(1);
    } else if (context.rank > 0) {
      first_id = INT32_MAX;  // the first rank's lookup is the whole sum
    }
    return {.inputs = Placement::replicated, .outputs = Placement::partial};
  }
  void backward(BackwardContext& pass) const;
  auto operator<=>(const Embedding&) const = default;
};

struct EmbeddingBackward {
  static constexpr std::string_view kName = "embedding_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  Embedding forward{};
  bool accumulate = false;

  static void declare(Signature& s) {
    const TensorType dx = s.input("dx");
    s.token_input("ids", dx.rows);
    s.output("dtable", {.columns = dx.columns, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const {
    // When it accumulates, it touches only the tokens' rows of the table.
    return {.bytes = accumulate ? 3 * operands.inputs[0].bytes() : operands.bytes()};
  }
  auto operator<=>(const EmbeddingBackward&) const = default;
};

inline void Embedding::backward(BackwardContext& pass) const {
  pass.emit(EmbeddingBackward{.forward = *this}, {pass.gradient(), pass.input(0)}, {1});
}

}  // namespace grappe::ops
