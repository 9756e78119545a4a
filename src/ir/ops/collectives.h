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

// Both operands have one equal block of rows for each member. Block j of member i's input becomes
// block i of member j's output.
struct AllToAll {
  static constexpr std::string_view kName = "all_to_all";
  static constexpr OpRole kRole = OpRole::collective;

  Group group = Group::tensor;

  static void declare(Signature& s) {
    const TensorType sent = s.input("sent blocks", {.type = kAnyType});
    s.output("received blocks", like(sent));
  }
  static Cost cost(const OperandTypes& operands) { return {.bytes = operands.inputs[0].bytes()}; }
  void backward(BackwardContext& pass) const { pass.emit(AllToAll{group}, {pass.gradient()}, {0}); }
  auto operator<=>(const AllToAll&) const = default;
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
