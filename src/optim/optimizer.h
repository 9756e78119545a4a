// What an optimizer is: the state that it declares, and the instructions that it emits.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "config/run_config.h"
#include "ir/program.h"
#include "ir/step_values.h"

namespace grappe {

// One tensor for each parameter, of the same shape. Checkpoints keep it under its name, in fp32.
struct OptimizerState {
  std::string_view name;
  bool starts_as_weights = false;  // otherwise as zeros
  // Outer state is the same in all DiLoCo replicas. If a checkpoint lacks it, it is initialised.
  bool is_outer = false;
  DType type = DType::f32;
};

// A contiguous range of elements that one rank updates, as flat views.
class ParameterShard {
 public:
  virtual ~ParameterShard() = default;

  virtual View gradient() = 0;
  // The part of the gradient that this rank contributes to sums over all ranks. It may be empty.
  virtual View counted_gradient() = 0;
  virtual View master_weights() = 0;
  // The weights that kernels read, if those are not fp32.
  virtual std::optional<View> cast_weights() = 0;
  virtual View state(const OptimizerState& state) = 0;
  virtual bool decays() const = 0;
  // Only for an optimizer whose state is narrower than fp32. Its shards each lie in one tensor.
  virtual ops::TensorPosition position() const = 0;
  // These two are only for an optimizer with a MatrixTransform: that one's result, and the shape of
  // the matrices that the shard lies in.
  virtual View direction() = 0;
  virtual Shape matrix_shape() const = 0;
};

// For an optimizer that needs whole matrices. It runs before the commit point, once the totals have
// the gradient norm. A stack has one matrix in each row, and the compiler moves it between ranks.
class MatrixTransform {
 public:
  virtual ~MatrixTransform() = default;

  // Emits what writes the shard's part of the stack.
  virtual void write(ParameterShard& shard, const ops::StackWindow& window, const View& stack,
                     Program& program) const = 0;
  // Emits what changes whole matrices in place.
  virtual void transform(const View& stack, Shape matrix, Program& program) const = 0;
};

// What an update depends on, beyond the gradients and the state.
struct UpdateInputs {
  int64_t step = 1;
  double lr = 0;
  double gradient_norm = 0;
  int diloco_replicas = 1;
};

class Optimizer {
 public:
  virtual ~Optimizer() = default;

  virtual std::vector<OptimizerState> state() const = 0;
  // Emits what runs before the commit point. That may communicate, and in a training step must not
  // change the state.
  virtual void prepare(ParameterShard& shard, const Mesh& mesh, Program& program) const = 0;
  // Emits what runs after the commit point. That must not communicate, so that a lost peer cannot
  // leave a step half applied.
  virtual void apply(ParameterShard& shard, Program& program) const = 0;
  // The numbers that its kernels read in this step.
  virtual StepScalars scalars(const UpdateInputs& inputs) const = 0;

  virtual const MatrixTransform* matrix_transform() const { return nullptr; }

  // The optimizer of DiLoCo's outer step, which gets no gradients. Null if there is none.
  virtual const Optimizer* outer() const { return nullptr; }
  virtual bool takes_outer_step(int64_t /*step*/, int64_t /*steps*/) const { return false; }
};

// With `sync_every` above 1, the optimizer is wrapped in DiLoCo. The seed is for stochastic
// rounding.
std::shared_ptr<const Optimizer> make_optimizer(const OptimizerSection& settings,
                                                int64_t sync_every = 1, int64_t seed = 0);
// For the matrices of the blocks. Null if they take the same optimizer as all else.
std::shared_ptr<const Optimizer> make_matrix_optimizer(const OptimizerSection& settings,
                                                       int64_t sync_every = 1);

void add_to_gradient_norm(ParameterShard& shard, Program& program);

}  // namespace grappe
