// Warns when the power budget or the temperature limit has not been held for some seconds.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

namespace grappe {

// It warns once, and not again until the limit has been held in between.
class PowerThermalMonitor {
 public:
  // NaN where a sensor is silent.
  struct Sample {
    double watts;
    double celsius;
  };

  explicit PowerThermalMonitor(double max_temperature_c) : max_temperature_c_(max_temperature_c) {}

  // Returns the new warnings. `samples` are by rank, taken at the end of an interval of `seconds`.
  std::vector<std::string> observe(std::span<const Sample> samples, double budget_w,
                                   double seconds);

 private:
  double max_temperature_c_;
  std::map<std::string, double> breaches_s_;  // how long each kind of breach has lasted
};

}  // namespace grappe
