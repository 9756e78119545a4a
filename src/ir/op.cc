// Passes each question about an op on to the op's definition.
#include "ir/op.h"

#include "base/error.h"

namespace grappe {

void Op::fail_for_lack_of(std::string_view part) const { fail("{} has no {}", name(), part); }

std::string_view Op::name() const {
  return std::visit([]<class Definition>(
                        const Definition& /*op*/) -> std::string_view { return Definition::kName; },
                    op_);
}

bool Op::has_kernel() const {
  return std::visit(
      []<class Definition>(const Definition& /*op*/) -> bool { return HasKernels<Definition>; },
      op_);
}

bool Op::is_collective() const {
  return std::visit(
      []<class Definition>(const Definition& /*op*/) -> bool {
        return Definition::kRole == OpRole::collective;
      },
      op_);
}

Group Op::group() const {
  return std::visit(
      [&]<class Definition>(const Definition& op) -> Group {
        if constexpr (Definition::kRole == OpRole::collective) {
          return op.group;
        } else {
          fail_for_lack_of("group");
        }
      },
      op_);
}

StreamId Op::stream() const {
  if (is<ops::Copy>()) return as<ops::Copy>().to_host ? StreamId::to_host : StreamId::to_device;
  return is_collective() ? stream_of(group()) : StreamId::compute;
}

void Op::declare(Signature& signature) const {
  std::visit([&]<class Definition>(const Definition& op) { op.declare(signature); }, op_);
  signature.require(!signature.has_more_inputs() && !signature.has_more_outputs(),
                    "it has too many operands");
}

void Op::check(OperandTypes operands) const {
  Signature signature(name(), operands, Signature::Mode::check);
  declare(signature);
}

TensorTypes Op::infer_outputs(const TensorTypes& inputs) const {
  OperandTypes operands{.inputs = inputs};
  Signature signature(name(), operands, Signature::Mode::infer_outputs);
  declare(signature);
  return operands.outputs;
}

Cost Op::cost(const OperandTypes& operands) const {
  return std::visit(
      [&]<class Definition>(const Definition& op) -> Cost { return op.cost(operands); }, op_);
}

void Op::backward(BackwardContext& pass) const {
  std::visit(
      [&]<class Definition>(const Definition& op) {
        if constexpr (HasBackwardRule<Definition>) {
          op.backward(pass);
        } else {
          fail_for_lack_of("backward rule");
        }
      },
      op_);
}

std::optional<ShardingRule> Op::shard(ShardingContext& context) {
  return std::visit(
      [&]<class Definition>(Definition& op) -> std::optional<ShardingRule> {
        if constexpr (HasShardingRule<Definition>) {
          return op.shard(context);
        } else {
          return std::nullopt;
        }
      },
      op_);
}

std::optional<int> Op::overwritable_input() const {
  return std::visit(
      []<class Definition>(const Definition& /*op*/) -> std::optional<int> {
        if constexpr (requires { Definition::kOverwritableInput; }) {
          return Definition::kOverwritableInput;
        } else {
          return std::nullopt;
        }
      },
      op_);
}

bool Op::is_cheap() const {
  return std::visit(
      []<class Definition>(const Definition& /*op*/) -> bool {
        if constexpr (requires { Definition::kIsCheap; }) {
          return Definition::kIsCheap;
        } else {
          return false;
        }
      },
      op_);
}

bool Op::is_auxiliary_loss() const {
  return std::visit(
      []<class Definition>(const Definition& /*op*/) -> bool {
        return requires { Definition::kIsAuxiliaryLoss; };
      },
      op_);
}

std::optional<ops::ExpertGroups> Op::expert_groups() const {
  return std::visit(
      []<class Definition>(const Definition& op) -> std::optional<ops::ExpertGroups> {
        if constexpr (requires { op.groups.experts; }) {
          return op.groups;
        } else {
          return std::nullopt;
        }
      },
      op_);
}

void Op::set_expert_groups(const ops::ExpertGroups& groups) {
  std::visit(
      [&]<class Definition>(Definition& op) {
        if constexpr (requires { op.groups.experts; }) op.groups = groups;
      },
      op_);
}

bool Op::accumulates() const {
  return std::visit(
      []<class Definition>(const Definition& op) -> bool {
        if constexpr (requires { op.accumulate; }) {
          return op.accumulate;
        } else {
          return false;
        }
      },
      op_);
}

void Op::set_accumulate(bool accumulate) {
  std::visit(
      [&]<class Definition>(Definition& op) {
        if constexpr (requires { op.accumulate; }) {
          op.accumulate = accumulate;
        } else {
          fail_for_lack_of("way to add to a gradient");
        }
      },
      op_);
}

void Op::set_deterministic(bool deterministic) {
  std::visit(
      [&]<class Definition>(Definition& op) {
        if constexpr (requires { op.deterministic; }) {
          op.deterministic = deterministic;
        }
      },
      op_);
}

bool Op::operator==(const Op& other) const { return op_ == other.op_; }

bool Op::operator<(const Op& other) const { return op_ < other.op_; }

std::vector<Op> Op::all_with_kernels() {
  const auto list = []<class... Definitions>(const std::variant<Definitions...>& /*any*/) {
    return std::vector<Op>{Definitions{}...};
  };
  std::vector<Op> all = list(AnyOp());
  std::erase_if(all, [](const Op& op) { return !op.has_kernel(); });
  return all;
}

}  // namespace grappe
