// Parameters that are held, sharded and trained alike.
#pragma once

#include <memory>
#include <vector>

#include "optim/optimizer.h"

namespace grappe {

struct ParameterGroup {
  DType type = DType::f32;  // of the weights; frozen ones are widened where a kernel needs that
  // Null for frozen parameters, which have no gradients, master weights or optimizer state, and are
  // not saved.
  std::shared_ptr<const Optimizer> optimizer{};
  Group sharded_over = Group::dp_shard;
  Group replicated_over = Group::dp_replicate;

  bool trains() const { return optimizer != nullptr; }
};

// Parameter::group is an index into these.
using ParameterGroups = std::vector<ParameterGroup>;

}  // namespace grappe
