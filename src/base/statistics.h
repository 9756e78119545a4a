// Summary statistics of measurements.
#pragma once

#include <algorithm>
#include <vector>

namespace grappe {

// `values` must not be empty.
inline double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace grappe
