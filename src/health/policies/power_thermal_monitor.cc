// Times three kinds of breach: a silent sensor, a hot worker, and the total power.
#include "health/policies/power_thermal_monitor.h"

#include <fmt/core.h>

#include <cmath>

namespace grappe {
namespace {

constexpr double kBreachSeconds = 8;

}  // namespace

std::vector<std::string> PowerThermalMonitor::observe(std::span<const Sample> samples,
                                                      double budget_w, double seconds) {
  std::map<std::string, std::string> breaches;
  double watts = 0;
  for (size_t rank = 0; rank < samples.size(); ++rank) {
    const Sample& sample = samples[rank];
    watts += sample.watts;
    const bool lacks_watts = budget_w > 0 && std::isnan(sample.watts);
    const bool lacks_celsius = max_temperature_c_ > 0 && std::isnan(sample.celsius);
    if (lacks_watts || lacks_celsius)
      breaches["silent"] =
          fmt::format("a sensor of worker {} is silent, so its limit is not being held", rank);
    if (max_temperature_c_ > 0 && sample.celsius > max_temperature_c_ + 2) {
      breaches["heat"] = fmt::format(
          "worker {} stays at {:.0f} C, above power.max_temperature_c. Check its cooling", rank,
          sample.celsius);
    }
  }
  if (budget_w > 0 && watts > 1.1 * budget_w) {
    breaches["power"] = fmt::format(
        "the run stays at {:.0f} W, above its budget of {:g} W. Raise that, or use fewer workers",
        watts, budget_w);
  }
  std::erase_if(breaches_s_, [&](const auto& entry) { return !breaches.contains(entry.first); });
  std::vector<std::string> warnings;
  for (const auto& [kind, warning] : breaches) {
    double& breach_s = breaches_s_[kind];
    if (breach_s >= kBreachSeconds) continue;
    breach_s += seconds;
    if (breach_s >= kBreachSeconds) warnings.push_back(warning);
  }
  return warnings;
}

}  // namespace grappe
