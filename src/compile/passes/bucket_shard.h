// One range of a bucket's shard, as an optimizer sees it.
#pragma once

#include <optional>

#include "compile/state_layout.h"
#include "ir/program.h"

namespace grappe {

// What a rank has of a bucket once the gradients are summed. Both cover its whole shard.
struct BucketViews {
  View gradient{};
  View direction{};  // only for an optimizer with a MatrixTransform
};

class BucketShard : public ParameterShard {
 public:
  // The tensor that the range lies in.
  struct Tensor {
    bool decays = false;
    ops::TensorPosition position{};
    Shape matrix{};
  };

  BucketShard(Program& program, const StateLayout& state, const Bucket& bucket, Range range,
              const BucketViews& views, const Tensor& tensor)
      : program_(program),
        state_(state),
        bucket_(bucket),
        range_(range),
        views_(views),
        tensor_(tensor) {}

  View gradient() override { return part_of(views_.gradient, range_); }
  View counted_gradient() override {
    return part_of(views_.gradient, range_.intersect(state_.counted_range(bucket_)));
  }
  View master_weights() override {
    return view_in(state_.master_region(bucket_.group), DType::f32);
  }
  std::optional<View> cast_weights() override {
    const DType type = state_.group_of(bucket_).type;
    if (type == DType::f32) return std::nullopt;
    return view_in(bucket_.weights(), type);
  }
  View state(const OptimizerState& state) override {
    return view_in(
        {.kind = Region::Kind::optimizer_state, .index = bucket_.group, .name = state.name},
        state.type);
  }
  bool decays() const override { return tensor_.decays; }
  ops::TensorPosition position() const override { return tensor_.position; }
  View direction() override { return part_of(views_.direction, range_); }
  Shape matrix_shape() const override { return tensor_.matrix; }

 private:
  View part_of(const View& whole, Range range) const {
    return whole.elements(range.shifted(-bucket_.shard.begin));
  }
  View view_in(const Region& region, DType type) {
    return program_.stored(region, StateLayout::offset(region, bucket_, range_.begin),
                           {1, range_.size()}, type);
  }

  Program& program_;
  const StateLayout& state_;
  const Bucket& bucket_;
  Range range_;
  BucketViews views_;
  Tensor tensor_;
};

}  // namespace grappe
