// Moves tokens into rows that are sorted by expert, and back. Shapes are static: a buffer has room
// for the worst routing, and its rows past the last offset are undefined and never read.
#pragma once

#include "ir/op_definition.h"

namespace grappe::ops {

// Describes such rows. The op's last input has their offsets: for each expert, where the rows of
// each source rank begin, and then the end.
struct ExpertGroups {
  int32_t experts = 0;    // that this rank has
  int32_t sources = 1;    // the expert degree
  int32_t even_rows = 0;  // how many rows are in use if all experts have the same load
  // If set, a gradient of parameters sums only the rows from this source.
  int32_t only_source = -1;

  constexpr int64_t offsets() const { return int64_t{experts} * sources + 1; }
  constexpr Range rows_of(const int32_t* offsets, int64_t expert) const {
    const int32_t* first = offsets + expert * sources;
    if (only_source >= 0) return {first[only_source], first[only_source + 1]};
    return {first[0], first[sources]};
  }

  void declare_offsets(Signature& s) const {
    s.input("offsets", {.elements = offsets(), .type = DType::i32});
  }
  int64_t used_rows() const { return only_source < 0 ? even_rows : even_rows / sources; }
  int64_t used_bytes(const TensorType& rows) const {
    return used_rows() * rows.columns * size_of(rows.type);
  }

  auto operator<=>(const ExpertGroups&) const = default;
};

// Gives each choice of the tokens in a chunk its row. Within an expert, they stay in order.
struct SortByExpert {
  static constexpr std::string_view kName = "sort_by_expert";
  static constexpr OpRole kRole = OpRole::inference;

  int32_t experts = 0;
  int32_t chunks = 1;
  int32_t chunk = 0;

  void declare(Signature& s) const {
    s.output("row of each choice", like(s.input("experts", {.type = DType::i32})));
    s.output("offsets", {.elements = experts + 1, .type = DType::i32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = Placement::replicated, .outputs = Placement::replicated};
  }

  auto operator<=>(const SortByExpert&) const = default;
};

// From the offsets that all ranks of the expert group have sorted by, those of the rows that this
// rank receives. They stay within `rows` even where an aborted transfer has left garbage.
struct ExpertOffsets {
  static constexpr std::string_view kName = "expert_offsets";
  static constexpr OpRole kRole = OpRole::kernel;

  int32_t rank = 0;
  int32_t rows = 0;

  static void declare(Signature& s) {
    const TensorType all = s.input("offsets of each source", {.type = DType::i32});
    s.output("offsets", {.elements = all.columns, .type = DType::i32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const ExpertOffsets&) const = default;
};

// Copies each token to the rows of its choices.
struct Permute {
  static constexpr std::string_view kName = "permute";
  static constexpr OpRole kRole = OpRole::layer;

  int32_t rows = 0;
  bool by_choice = false;  // x has one column for each choice, and each row gets its own

  void declare(Signature& s) const {
    const TensorType x = s.input("x");
    s.input("row of each choice", {.rows = x.rows, .type = DType::i32});
    s.output("rows", {.rows = rows, .columns = by_choice ? 1 : x.columns, .type = x.type});
  }
  static Cost cost(const OperandTypes& operands) {
    const int64_t bytes = operands.outputs[0].bytes();
    return {.bytes = bytes + bytes / operands.inputs[1].columns};
  }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = Placement::replicated, .outputs = Placement::replicated};
  }
  void backward(BackwardContext& pass) const;

  auto operator<=>(const Permute&) const = default;
};

// Sums the rows of each token, in the order of its choices. It rounds before it accumulates.
struct Unpermute {
  static constexpr std::string_view kName = "unpermute";
  static constexpr OpRole kRole = OpRole::layer;

  int32_t rows = 0;
  bool by_choice = false;
  bool accumulate = false;

  void declare(Signature& s) const {
    const TensorType sorted = s.input("rows", {.rows = rows});
    const TensorType choices = s.input("row of each choice", {.type = DType::i32});
    s.output("y", {.rows = choices.rows,
                   .columns = by_choice ? choices.columns : sorted.columns,
                   .type = sorted.type});
  }
  static Cost cost(const OperandTypes& operands) {
    const int64_t bytes = operands.inputs[0].bytes();
    return {.bytes = bytes + bytes / operands.inputs[1].columns};
  }
  // Each tensor rank has a part of each expert's width.
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = std::nullopt, .outputs = Placement::partial};
  }
  void backward(BackwardContext& pass) const {
    pass.emit(Permute{.rows = rows, .by_choice = by_choice}, {pass.gradient(), pass.input(1)}, {0});
  }

  auto operator<=>(const Unpermute&) const = default;
};

inline void Permute::backward(BackwardContext& pass) const {
  pass.emit(Unpermute{.rows = rows, .by_choice = by_choice}, {pass.gradient(), pass.input(1)}, {0});
}

}  // namespace grappe::ops
