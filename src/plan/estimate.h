// Estimates a layout's step time and memory without compiling the whole model for it.
#pragma once

#include <map>

#include "plan/cost_model.h"
#include "plan/rank_plan.h"

namespace grappe {

// Both values tend to be underestimates.
struct Estimate {
  double step_s = 0;
  int64_t peak_bytes = 0;
};

// Extrapolates from the programs of one layer of each kind, which takes microseconds for each
// layout. It only decides which layouts are worth compiling.
class Estimator {
 public:
  Estimator(const Workload& work, const DeviceTraits& device, const CostModel& costs);

  Estimate estimate(const Layout& layout);

 private:
  // Before sharding along dp_shard.
  struct State {
    double parameters = 0;  // that train
    double weight_bytes = 0;
    double optimizer_bytes = 0;  // with the master weights
    double update_s = 0;
  };
  // The costs of a part of the model, on one tensor, context and expert rank.
  struct Part {
    double layers = 0;
    double micro_batch_s = 0;
    double kept_bytes = 0;  // of activations saved for the backward pass
    State common{};
    State own_experts{};

    void add(const Part& other, double times);
  };
  struct Parts {
    std::vector<Part> kinds;  // of layer
    Part ends;                // the embedding and the head
  };
  using Key = std::tuple<int, int, int, int, Recompute>;

  Part measure(Layout layout, const LayerSpec& kind, int layers) const;
  const Parts& parts_of(const Layout& layout);
  // The sum of each pipeline rank's layers.
  const std::vector<Part>& ranks_of(const Layout& layout);
  double step_s(const Layout& layout);
  double peak_bytes(const Layout& layout, int rank);

  const Workload& work_;
  const DeviceTraits& device_;
  const CostModel& costs_;
  std::vector<LayerSpec> kinds_;
  std::map<Key, Parts> parts_;
  std::map<std::tuple<Key, int, int>, std::vector<Part>> ranks_;  // also by pipeline and stages
  std::map<int, std::vector<int>> stage_of_block_;                // by stages
};

}  // namespace grappe
