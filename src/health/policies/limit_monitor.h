#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

namespace grappe {

// Says when a limit has not been held for some seconds: once, until it is held again.
class LimitMonitor {
 public:
  // NaN where a sensor is silent.
  struct Sample {
    double watts;
    double celsius;
  };

  explicit LimitMonitor(double max_temperature_c) : max_temperature_c_(max_temperature_c) {}

  // `samples` are by rank, at the end of a lap of that many seconds.
  std::vector<std::string> observe(std::span<const Sample> samples, double budget_w,
                                   double seconds);

 private:
  double max_temperature_c_;
  std::map<std::string, double> breaches_s_;  // by kind
};

}  // namespace grappe
