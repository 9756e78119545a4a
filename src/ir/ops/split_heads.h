// Context parallelism: lays out a rank's tokens as one block for each rank of its group, with the
// heads that this rank attends with. An all-to-all then gives each rank whole sequences.
#pragma once

#include <algorithm>

#include "ir/op_definition.h"

namespace grappe::ops {

// The ranks form `head_groups` groups, which divide the query heads. A key head goes to every group
// that needs it. The ranks of one group get the same heads, and divide the queries.
struct HeadSplit {
  Heads heads{};
  int32_t degree = 1;
  int32_t head_groups = 1;
  bool has_keys = true;  // the rows are qkv, and not attention's output

  static HeadSplit of(Heads heads, int32_t degree) {
    const auto fits = [&](int32_t groups) {
      return degree % groups == 0 && heads.query % groups == 0 &&
             (heads.key_value % groups == 0 || groups % heads.key_value == 0);
    };
    int32_t groups = std::min(degree, heads.query);
    while (!fits(groups)) --groups;
    return {.heads = heads, .degree = degree, .head_groups = groups};
  }

  constexpr Heads local_heads() const {
    return {.query = heads.query / head_groups,
            .key_value = std::max(1, heads.key_value / head_groups),
            .size = heads.size};
  }
  constexpr int32_t query_parts() const { return degree / head_groups; }
  constexpr int64_t columns_of(Heads some) const {
    return has_keys ? some.qkv_columns() : some.query_columns();
  }

  auto operator<=>(const HeadSplit&) const = default;
};

struct SplitHeads {
  static constexpr std::string_view kName = "split_heads";
  static constexpr OpRole kRole = OpRole::kernel;

  HeadSplit split{};

  void declare(Signature& s) const {
    const TensorType x = s.input("x", {.columns = split.columns_of(split.heads)});
    s.output("blocks", {.rows = split.degree * x.rows,
                        .columns = split.columns_of(split.local_heads()),
                        .type = x.type});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  void backward(BackwardContext& pass) const;

  auto operator<=>(const SplitHeads&) const = default;
};

// Sums the blocks that have the same head.
struct MergeHeads {
  static constexpr std::string_view kName = "merge_heads";
  static constexpr OpRole kRole = OpRole::kernel;

  HeadSplit split{};

  void declare(Signature& s) const {
    const TensorType blocks = s.input("blocks", {.columns = split.columns_of(split.local_heads())});
    s.output("x", {.rows = blocks.rows / split.degree,
                   .columns = split.columns_of(split.heads),
                   .type = blocks.type});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  void backward(BackwardContext& pass) const {
    pass.emit(SplitHeads{split}, {pass.gradient()}, {0});
  }

  auto operator<=>(const MergeHeads&) const = default;
};

inline void SplitHeads::backward(BackwardContext& pass) const {
  pass.emit(MergeHeads{split}, {pass.gradient()}, {0});
}

}  // namespace grappe::ops
