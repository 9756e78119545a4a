// Any op, with its attributes. The list here is the one place where an op is registered.
#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/ops/adamw.h"
#include "ir/ops/add.h"
#include "ir/ops/add_bias.h"
#include "ir/ops/added_rows.h"
#include "ir/ops/attention.h"
#include "ir/ops/balance_loss.h"
#include "ir/ops/block_diagonal.h"
#include "ir/ops/cached_attention.h"
#include "ir/ops/cast.h"
#include "ir/ops/causal_conv.h"
#include "ir/ops/collectives.h"
#include "ir/ops/control.h"
#include "ir/ops/cross_entropy.h"
#include "ir/ops/delta_gates.h"
#include "ir/ops/delta_rule.h"
#include "ir/ops/dequantize.h"
#include "ir/ops/distillation_loss.h"
#include "ir/ops/embedding.h"
#include "ir/ops/expert_bias.h"
#include "ir/ops/expert_glu.h"
#include "ir/ops/gate.h"
#include "ir/ops/gradient_sums.h"
#include "ir/ops/grouped_linear.h"
#include "ir/ops/latent_heads.h"
#include "ir/ops/linear.h"
#include "ir/ops/loss_head.h"
#include "ir/ops/muon.h"
#include "ir/ops/outer_update.h"
#include "ir/ops/permute.h"
#include "ir/ops/preference_loss.h"
#include "ir/ops/qk_norm.h"
#include "ir/ops/query_gates.h"
#include "ir/ops/rms_norm.h"
#include "ir/ops/rope.h"
#include "ir/ops/route.h"
#include "ir/ops/scale.h"
#include "ir/ops/select_columns.h"
#include "ir/ops/sign_update.h"
#include "ir/ops/split_heads.h"
#include "ir/ops/swiglu.h"
#include "ir/ops/whole_qk_norm.h"

namespace grappe {

template <OpDefinition... Definitions>
using OpList = std::variant<Definitions...>;

// clang-format off
using AnyOp = OpList<
    ops::Embedding, ops::EmbeddingBackward,
    ops::RmsNorm, ops::RmsNormBackward, ops::AddRmsNorm,
    ops::QkNorm, ops::QkNormBackward,
    ops::QkSquares, ops::QkSquaresBackward, ops::ScaleQk, ops::ScaleQkBackward, ops::ScaleQkWeightGradient,
    ops::Add,
    ops::Scale,
    ops::AddBias, ops::BiasGradient,
    ops::Linear, ops::LinearInputGradient, ops::LinearWeightGradient,
    ops::Rope, ops::RopeBackward,
    ops::Attention, ops::AttentionBackward, ops::SinkGradient,
    ops::CachedAttention,
    ops::SplitQueryGates, ops::SplitQueryGatesBackward, ops::Gate, ops::GateBackward,
    ops::CausalConv, ops::CausalConvBackward, ops::CachedConv,
    ops::DeltaGates, ops::DeltaGatesBackward,
    ops::DeltaRule, ops::DeltaRuleBackward, ops::CachedDeltaRule,
    ops::SelectColumns, ops::SelectColumnsBackward,
    ops::JoinLatentHeads, ops::JoinLatentHeadsBackward,
    ops::SplitHeads, ops::MergeHeads,
    ops::Route, ops::RouteBackward,
    ops::CountChoices, ops::BalanceLoss, ops::BalanceLossBackward, ops::LoadGradient,
    ops::SortByExpert, ops::ExpertOffsets, ops::Permute, ops::Unpermute,
    ops::GroupedLinear, ops::GroupedInputGradient, ops::GroupedWeightGradient,
    ops::ExpertGlu, ops::ExpertGluBackward,
    ops::AddExpertBias, ops::ExpertBiasGradient, ops::ExpertBiasRowGradient,
    ops::SwiGlu, ops::SwiGluBackward,
    ops::Cast, ops::Dequantize,
    ops::BlockDiagonal, ops::BlockDiagonalBackward,
    ops::AddColumns, ops::TakeColumns,
    ops::SoftmaxStats, ops::CrossEntropy, ops::PreferenceLoss, ops::DistillationLoss, ops::LossHead,
    ops::Zero, ops::ToFixedPoint, ops::SumSquares,
    ops::AdamW, ops::SignUpdate,
    ops::MuonLookahead, ops::NormalizeMatrices, ops::NewtonSchulzFactor, ops::TakeFromStack, ops::MuonUpdate,
    ops::OuterUpdate,
    ops::AllReduce, ops::AllGather, ops::ReduceScatter, ops::AllToAll, ops::ExpertAllToAll, ops::Send, ops::Receive,
    ops::Copy, ops::Wait, ops::Commit>;
// clang-format on

class Op {
 public:
  template <OpDefinition Definition>
  Op(const Definition& op) : op_(op) {}  // NOLINT(google-explicit-constructor)

  template <class... Definitions>
  bool is() const {
    return (std::holds_alternative<Definitions>(op_) || ...);
  }
  template <class Definition>
  const Definition& as() const {
    return std::get<Definition>(op_);
  }
  template <class Definition>
  Definition& as() {
    return std::get<Definition>(op_);
  }
  // For a kernel that serves an op and its gradient: the forward op's attributes, from either.
  template <class Forward>
  const Forward& forward() const {
    return is<Forward>() ? as<Forward>() : as<typename Forward::Backward>().forward;
  }

  // Calls the visitor with the op's definition, which must be one with kernels. A back end's table
  // of kernels is a set of overloads, so a missing one does not compile.
  template <class Result, class Visitor>
  Result visit_kernel(const Visitor& visitor) const {
    return std::visit(
        [&]<class Definition>(const Definition& op) -> Result {
          if constexpr (HasKernels<Definition>) {
            return visitor(op);
          } else {
            fail_for_lack_of("kernel");
          }
        },
        op_);
  }

  std::string_view name() const;
  bool has_kernel() const;
  bool is_collective() const;
  Group group() const;  // of a collective
  StreamId stream() const;
  bool is_matmul() const {
    return is<ops::Linear, ops::LinearInputGradient, ops::LinearWeightGradient>();
  }
  bool is_grouped_matmul() const {
    return is<ops::GroupedLinear, ops::GroupedInputGradient, ops::GroupedWeightGradient>();
  }
  bool is_delta_rule() const { return is<ops::DeltaRule, ops::DeltaRuleBackward>(); }
  bool is_attention() const { return is<ops::Attention, ops::AttentionBackward>(); }

  // Throws, naming the operand that does not fit.
  void check(OperandTypes operands) const;
  TensorTypes infer_outputs(const TensorTypes& inputs) const;
  Cost cost(const OperandTypes& operands) const;
  void backward(BackwardContext& pass) const;
  // Nothing for an op without a sharding rule.
  std::optional<ShardingRule> shard(ShardingContext& context);

  // The optional parts of a definition.
  std::optional<int> overwritable_input() const;
  bool is_cheap() const;
  bool is_auxiliary_loss() const;
  std::optional<ops::ExpertGroups> expert_groups() const;
  void set_expert_groups(const ops::ExpertGroups& groups);  // ops without them stay as they are
  bool accumulates() const;
  void set_accumulate(bool accumulate);
  void set_deterministic(bool deterministic);  // ops without that attribute always are

  bool operator==(const Op& other) const;
  bool operator<(const Op& other) const;

  // Each op that has kernels, with default attributes.
  static std::vector<Op> all_with_kernels();

 private:
  void declare(Signature& signature) const;
  [[noreturn]] void fail_for_lack_of(std::string_view part) const;

  AnyOp op_;
};

// Instructions with equal keys run the same kernel and take the same time.
struct KernelKey {
  Op op;
  OperandTypes operands;

  bool operator<(const KernelKey& other) const {
    return op == other.op ? operands < other.operands : op < other.op;
  }
};

template <class Definition>
void BackwardContext::emit(const Definition& op, std::vector<ValueId> inputs,
                           const std::vector<int>& targets) {
  emit_op(op, std::move(inputs), targets);
}

template <class Definition>
void BackwardContext::fuse_into_forward(const Definition& op, const std::vector<int>& targets) {
  replace_forward(op, targets);
}

}  // namespace grappe
