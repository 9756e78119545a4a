// Communication between ranks. Members own the rows that split_evenly gives them, and a member's
// own part may be a view of the whole.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

// Sums in place.
struct AllReduce {
  static constexpr std::string_view kName = "all_reduce";
  static constexpr OpRole kRole = OpRole::collective;

  Group group = Group::tensor;

  static void declare(Signature& s) { s.output("x", {.type = kFloatTypes | DType::i64}); }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const AllReduce&) const = default;
};

struct AllGather {
  static constexpr std::string_view kName = "all_gather";
  static constexpr OpRole kRole = OpRole::collective;

  Group group = Group::tensor;

  static void declare(Signature& s) {
    const TensorType own = s.input("own rows", {.type = kAnyType});
    s.output("all rows", {.columns = own.columns, .type = own.type});
  }
  static Cost cost(const OperandTypes& operands) { return {.bytes = operands.outputs[0].bytes()}; }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = Placement::rows, .outputs = Placement::replicated};
  }
  void backward(BackwardContext& pass) const;
  auto operator<=>(const AllGather&) const = default;
};

struct ReduceScatter {
  static constexpr std::string_view kName = "reduce_scatter";
  static constexpr OpRole kRole = OpRole::collective;

  Group group = Group::tensor;

  static void declare(Signature& s) {
    const TensorType whole = s.input("all rows", {.type = kFloatTypes | DType::i64});
    s.output("sum of own rows", {.columns = whole.columns, .type = whole.type});
  }
  static Cost cost(const OperandTypes& operands) { return {.bytes = operands.inputs[0].bytes()}; }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = Placement::partial, .outputs = Placement::rows};
  }
  void backward(BackwardContext& pass) const {
    pass.emit(AllGather{group}, {pass.gradient()}, {0});
  }
  auto operator<=>(const ReduceScatter&) const = default;
};

inline void AllGather::backward(BackwardContext& pass) const {
  pass.emit(ReduceScatter{group}, {pass.gradient()}, {0});
}

// Exchanges blocks of rows. One operand has all rows, of which each member owns a part. The other
// has one block for each member, each as large as this member's part. Block j of member i is
// part i of member j.
struct AllToAll {
  static constexpr std::string_view kName = "all_to_all";
  static constexpr OpRole kRole = OpRole::collective;

  Group group = Group::context;
  bool gathers = true;  // the input has the blocks, and the output has all rows

  static void declare(Signature& s) {
    const TensorType sent = s.input("sent", {.type = kAnyType});
    s.output("received", {.columns = sent.columns, .type = sent.type});
  }
  Cost cost(const OperandTypes& operands) const {
    return {.bytes = (gathers ? operands.outputs[0] : operands.inputs[0]).bytes()};
  }
  void backward(BackwardContext& pass) const {
    pass.emit(AllToAll{.group = group, .gathers = !gathers}, {pass.gradient()}, {0});
  }

  auto operator<=>(const AllToAll&) const = default;
};

// Sends rows that are sorted by expert to the members that have those experts, or back. There they
// are sorted by expert and then by source. Only the rows in use travel.
struct ExpertAllToAll {
  static constexpr std::string_view kName = "expert_all_to_all";
  static constexpr OpRole kRole = OpRole::collective;

  Group group = Group::expert;
  bool to_experts = true;
  int32_t source_rows = 0;
  int32_t expert_rows = 0;  // enough for the worst routing

  void declare(Signature& s) const {
    const TensorType sent = s.input("sent", {.rows = to_experts ? source_rows : expert_rows});
    s.input("offsets of each source", {.type = DType::i32});
    s.output("received", {.rows = to_experts ? expert_rows : source_rows,
                          .columns = sent.columns,
                          .type = sent.type});
  }
  Cost cost(const OperandTypes& operands) const {
    return {.bytes = (to_experts ? operands.inputs[0] : operands.outputs[0]).bytes()};
  }
  void backward(BackwardContext& pass) const {
    ExpertAllToAll back = *this;
    back.to_experts = !to_experts;
    pass.emit(back, {pass.gradient(), pass.input(1)}, {0});
  }

  auto operator<=>(const ExpertAllToAll&) const = default;
};

struct Send {
  static constexpr std::string_view kName = "send";
  static constexpr OpRole kRole = OpRole::collective;

  Group group = Group::forward_out;

  static void declare(Signature& s) { s.input("x", {.type = kAnyType}); }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const Send&) const = default;
};

struct Receive {
  static constexpr std::string_view kName = "receive";
  static constexpr OpRole kRole = OpRole::collective;

  Group group = Group::forward_in;

  static void declare(Signature& s) { s.output("x", {.type = kAnyType}); }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const Receive&) const = default;
};

}  // namespace grappe::ops
