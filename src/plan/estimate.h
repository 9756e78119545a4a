#pragma once

#include <map>

#include "plan/cost_model.h"
#include "plan/rank_plan.h"

namespace grappe {

// Both are on the low side.
struct Estimate {
  double step_s = 0;
  int64_t peak_bytes = 0;
};

// Scales up from the programs of one and two layers, in microseconds for each layout. It only says
// which layouts are worth compiling.
class Estimator {
 public:
  Estimator(const Workload& work, const DeviceTraits& device, const CostModel& costs)
      : work_(work), device_(device), costs_(costs) {}

  Estimate estimate(const Layout& layout);

 private:
  // For one tensor rank.
  struct Part {
    double micro_batch_s = 0;
    double update_s = 0;
    double parameters = 0;
    double kept_bytes = 0;  // from a forward pass to its backward pass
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
