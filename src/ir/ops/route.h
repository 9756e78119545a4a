// The router of a mixture of experts: it picks each token's experts, and weighs them.
#pragma once

#include "ir/op_definition.h"

namespace grappe::ops {

struct Router {
  enum class Scores : uint8_t { softmax, sigmoid };
  static constexpr int32_t kMaxGroups = 64;

  int32_t experts = 0;
  int32_t choices = 0;  // for each token
  // The experts form equal groups, and a token chooses only within its best ones. A group's score
  // is the sum of its two highest.
  int32_t groups = 1;
  int32_t chosen_groups = 1;
  float scale = 1;  // of the weights
  Scores scores = Scores::softmax;
  bool normalizes = true;  // the weights of the chosen experts, to a sum of 1
  bool has_bias = false;   // which is added to sigmoid scores for the choice, but not the weight

  auto operator<=>(const Router&) const = default;
};

// Stands for an expert, or for a row, where a token goes to no expert.
constexpr int32_t kUnrouted = -1;

struct RouteBackward;

// A token's experts differ from each other whatever its logits are. Ties go to the lower index.
struct Route {
  static constexpr std::string_view kName = "route";
  static constexpr OpRole kRole = OpRole::layer;
  using Backward = RouteBackward;

  Router router{};

  void declare(Signature& s) const {
    const int64_t tokens = s.input("logits", {.columns = router.experts}).rows;
    if (router.has_bias) s.input("bias", {.elements = router.experts, .type = DType::f32});
    if (s.has_more_inputs()) s.input("balance shares", {.elements = tokens, .type = DType::f32});
    s.output("weights", {.rows = tokens, .columns = router.choices, .type = DType::f32});
    s.output("experts", {.rows = tokens, .columns = router.choices, .type = DType::i32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = Placement::replicated, .outputs = Placement::replicated};
  }
  void backward(BackwardContext& pass) const;

  auto operator<=>(const Route&) const = default;
};

struct RouteBackward {
  static constexpr std::string_view kName = "route_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  Route forward{};

  void declare(Signature& s) const {
    const Router& router = forward.router;
    const int64_t tokens =
        s.input("dweights", {.columns = router.choices, .type = DType::f32}).rows;
    const TensorType logits = s.input("logits", {.rows = tokens, .columns = router.experts});
    s.input("experts", {.rows = tokens, .columns = router.choices, .type = DType::i32});
    s.output("dlogits", like(logits));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const RouteBackward&) const = default;
};

inline void Route::backward(BackwardContext& pass) const {
  pass.emit(RouteBackward{.forward = *this}, {pass.gradient(), pass.input(0), pass.output(1)}, {0});
}

}  // namespace grappe::ops
