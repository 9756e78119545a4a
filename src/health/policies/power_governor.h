// Holds one machine within its power budget and temperature limit by setting duty cycles, and
// divides the run's budget among machines.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "config/run_config.h"

namespace grappe {

// A lower duty cycle would look like a hang.
constexpr double kLeastDuty = 0.05;
constexpr double kNoAllowance = std::numeric_limits<double>::infinity();

// Sets each zone's duty: the largest fraction of the time for which its workers may compute. A zone
// is whatever has sensors of its own: one GPU, or all CPUs together.
class PowerGovernor {
 public:
  struct Zone {
    bool is_used = false;
    std::optional<double> watts{};
    std::optional<double> celsius{};
    double activity = 0;      // the fraction of the time for which its workers computed
    bool has_rested = false;  // one of them paused to keep to its duty
  };

  PowerGovernor(const PowerSection& limits, size_t zones);

  // Call about ten times a second. `share` is this machine's fraction of the run's budget, and of
  // its ramp rate.
  void observe(std::span<const Zone> zones, double seconds, double budget_w, double share);

  double duty(size_t zone) const;
  double power_duty() const { return power_duty_; }
  // Whether more power would get more done.
  bool wants_power() const;

 private:
  // A zone's smoothed readings, and the duty that its temperature allows.
  struct ZoneState {
    std::optional<double> watts;
    std::optional<double> celsius;
    double idle_w = std::numeric_limits<double>::infinity();
    std::optional<double> watts_per_duty;
    double activity = 0;
    double heat_duty = 1;
    double steepest_celsius_per_s = 0;  // a decaying maximum
  };

  static void update_estimates(ZoneState& state, const Zone& zone, double seconds);
  void hold_temperature(ZoneState& state, const Zone& zone, double seconds) const;
  void hold_power(std::span<const Zone> zones, double seconds, double allowance_w, double ramp_w);

  PowerSection limits_;
  std::vector<ZoneState> zone_states_;
  double power_duty_;
  double since_wanting_s_ = std::numeric_limits<double>::infinity();
};

struct PowerClaim {
  double watts = 0;
  double power_duty = 1;  // of its machine
  bool wants_power = false;
  double share = 0;  // its fraction of the budget so far
};

// Returns each worker's new fraction of the budget. Machines that want no more power keep what they
// draw, and the others move towards a common duty.
std::vector<double> share_budget(std::span<const PowerClaim> claims, double budget_w);

}  // namespace grappe
