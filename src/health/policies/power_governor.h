#pragma once

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "config/run_config.h"

namespace grappe {

// Less than this would look like a hang.
constexpr double kLeastDuty = 0.05;
constexpr double kNoAllowance = std::numeric_limits<double>::infinity();

// Holds one machine to its power and its temperatures. It sets each zone's duty: the most of the
// time for which its workers may compute. A zone is what has sensors of its own: a GPU, or all
// processors together.
class PowerGovernor {
 public:
  struct Zone {
    bool is_used = false;
    std::optional<double> watts{};
    std::optional<double> celsius{};
    double activity = 0;      // the share of the time that its workers computed
    bool has_rested = false;  // one of them, to keep to its duty
  };

  PowerGovernor(const PowerSection& limits, size_t zones);

  // About ten times a second. `share` is this machine's of the run's budget, and of its ramp.
  void observe(std::span<const Zone> zones, double seconds, double budget_w, double share);

  double duty(size_t zone) const;
  double power_duty() const { return power_duty_; }
  // Whether more power would get more done.
  bool wants_power() const;

 private:
  // Readings, smoothed.
  struct Track {
    std::optional<double> watts;
    std::optional<double> celsius;
    double idle_w = std::numeric_limits<double>::infinity();
    std::optional<double> watts_per_duty;
    double activity = 0;
    double heat_duty = 1;
    double steepest_celsius_per_s = 0;  // lately
  };

  static void learn(Track& track, const Zone& zone, double seconds);
  void hold_temperature(Track& track, const Zone& zone, double seconds) const;
  void hold_power(std::span<const Zone> zones, double seconds, double allowance_w, double ramp_w);

  PowerSection limits_;
  std::vector<Track> tracks_;
  double power_duty_;
  double since_wanting_s_ = std::numeric_limits<double>::infinity();
};

struct PowerClaim {
  double watts = 0;
  double power_duty = 1;  // of its machine
  bool wants_power = false;
  double share = 0;  // so far
};

// Each worker's new share of the budget. Machines that want no more keep what they draw, and the
// others move towards one duty.
std::vector<double> share_budget(std::span<const PowerClaim> claims, double budget_w);

}  // namespace grappe
