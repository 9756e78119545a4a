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

// Extrapolates from the programs of one and two layers, which takes microseconds for each layout.
// It only decides which layouts are worth compiling.
class Estimator {
 public:
  Estimator(const Workload& work, const DeviceTraits& device, const CostModel& costs)
      : work_(work), device_(device), costs_(costs) {}

  Estimate estimate(const Layout& layout);

 private:
  // The costs of a part of the model, on one tensor rank.
  struct Part {
    double micro_batch_s = 0;
    double update_s = 0;
    double parameters = 0;  // that train
    double weight_bytes = 0;
    double optimizer_bytes = 0;  // with the master weights
    double kept_bytes = 0;       // of activations saved for the backward pass
  };
  struct Parts {
    Part layer;
    Part ends;  // the embedding and the head
  };

  Part measure(Layout layout, int layers) const;
  const Parts& parts_of(const Layout& layout);
  const std::vector<int>& layers_of_stages(int stages);
  double step_s(const Layout& layout);
  double peak_bytes(const Layout& layout, int rank);

  const Workload& work_;
  const DeviceTraits& device_;
  const CostModel& costs_;
  std::map<std::tuple<int, int, Recompute>, Parts> parts_;
  std::map<int, std::vector<int>> layers_;
};

}  // namespace grappe
