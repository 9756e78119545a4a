// Feedback loops set one duty from the power and one from each temperature; the lower one applies.
#include "health/policies/power_governor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace grappe {
namespace {

constexpr double kSmoothingSeconds = 0.3;
// The power error falls by this fraction of itself each second. A higher gain would oscillate with
// a slow sensor.
constexpr double kPowerGain = 1;
// Duty grows by at most this multiple of itself each second, so that the estimate of watts per duty
// keeps up.
constexpr double kMaxDutyGrowth = 2;
// A worker that has rested this recently is still held back by its duty.
constexpr double kWantingSeconds = 1;

// Within this band below the limit, duty falls as the temperature rises, and moves slowly towards
// the target temperature.
constexpr double kBandCelsius = 10;
constexpr double kTargetBelowLimitCelsius = 0.5;
constexpr double kDutyPerCelsius = 1 / kBandCelsius;
constexpr double kDutyPerCelsiusSecond = 0.04;
constexpr double kSpareDuty = 0.025;  // for each degree of headroom
// A die whose temperature changes faster than this would oscillate, so it gets a lower gain.
constexpr double kGentleCelsiusPerSecond = 6;
constexpr double kSteepnessMemorySeconds = 300;

double smoothed(std::optional<double> before, double now, double seconds) {
  return std::lerp(before.value_or(now), now, seconds / (seconds + kSmoothingSeconds));
}

}  // namespace

PowerGovernor::PowerGovernor(const PowerSection& limits, size_t zones)
    : limits_(limits),
      zone_states_(zones),
      power_duty_(limits.budget_w > 0 || limits.ramp_w_per_s > 0 ? kLeastDuty : 1) {
  for (ZoneState& state : zone_states_)
    state.heat_duty = limits.max_temperature_c > 0 ? kLeastDuty : 1;
}

double PowerGovernor::duty(size_t zone) const {
  return std::min(power_duty_, zone_states_[zone].heat_duty);
}

bool PowerGovernor::wants_power() const { return since_wanting_s_ < kWantingSeconds; }

void PowerGovernor::update_estimates(ZoneState& state, const Zone& zone, double seconds) {
  state.activity = smoothed(state.activity, zone.activity, seconds);
  if (!zone.watts) return;
  const double watts = smoothed(state.watts, *zone.watts, seconds);
  state.watts = watts;
  state.idle_w = std::min(state.idle_w, watts);
  // The floor is for a zone that was never seen idle.
  if (state.activity > kLeastDuty / 2)
    state.watts_per_duty = std::max((watts - state.idle_w) / state.activity, watts / 2);
}

void PowerGovernor::hold_temperature(ZoneState& state, const Zone& zone, double seconds) const {
  if (limits_.max_temperature_c == 0 || !zone.celsius) return;
  const double now = smoothed(state.celsius, *zone.celsius, seconds);
  const double rise = now - state.celsius.value_or(now);
  const double headroom = limits_.max_temperature_c - kTargetBelowLimitCelsius - now;
  state.celsius = now;
  state.steepest_celsius_per_s =
      std::max(state.steepest_celsius_per_s * (1 - seconds / kSteepnessMemorySeconds),
               std::abs(rise) / seconds);
  const double gain =
      kGentleCelsiusPerSecond / std::max(state.steepest_celsius_per_s, kGentleCelsiusPerSecond);
  double duty = state.heat_duty +
                gain * kDutyPerCelsiusSecond * std::min(headroom, 2 * kBandCelsius) * seconds;
  if (headroom < kBandCelsius / gain) duty -= gain * kDutyPerCelsius * rise;
  // Near the limit, unused duty would throttle nothing, and would make the load balancer move work
  // here.
  if (headroom < kBandCelsius)
    duty = std::min(duty, state.activity + kSpareDuty * (2 + std::max(headroom, 0.0)));
  state.heat_duty = std::clamp(duty, kLeastDuty, 1.0);
}

void PowerGovernor::hold_power(std::span<const Zone> zones, double seconds, double allowance_w,
                               double ramp_w) {
  double watts = 0;
  double watts_per_duty = 0;
  double activity = 0;
  since_wanting_s_ += seconds;
  for (size_t i = 0; i < zones.size(); ++i) {
    const ZoneState& state = zone_states_[i];
    if (!zones[i].is_used) continue;
    if (!zones[i].watts) return;  // without a reading, the duty stays as it is
    watts += *state.watts;
    watts_per_duty += state.watts_per_duty.value_or(*state.watts / kLeastDuty);
    activity = std::max(activity, state.activity);
    if (zones[i].has_rested && power_duty_ <= state.heat_duty) since_wanting_s_ = 0;
  }
  if (watts_per_duty <= 0) return;

  double watts_per_s = kPowerGain * (allowance_w - watts);
  if (ramp_w > 0) watts_per_s = std::clamp(watts_per_s, -ramp_w, ramp_w);
  if (!wants_power()) {
    // Unused duty would cause a jump in power after a pause, and would delay a cut in the budget.
    watts_per_s = std::min(watts_per_s, 0.0);
    if (ramp_w > 0) power_duty_ = std::min(power_duty_, activity + ramp_w / 2 / watts_per_duty);
    if (watts > allowance_w) power_duty_ = std::min(power_duty_, activity);
  }
  const double duty_per_s = std::min(watts_per_s / watts_per_duty, kMaxDutyGrowth * power_duty_);
  power_duty_ = std::clamp(power_duty_ + duty_per_s * seconds, kLeastDuty, 1.0);
}

void PowerGovernor::observe(std::span<const Zone> zones, double seconds, double budget_w,
                            double share) {
  for (size_t i = 0; i < zones.size(); ++i) {
    update_estimates(zone_states_[i], zones[i], seconds);
    hold_temperature(zone_states_[i], zones[i], seconds);
  }
  if (budget_w == 0 && limits_.ramp_w_per_s == 0) {
    power_duty_ = 1;
    since_wanting_s_ += seconds;
    return;
  }
  hold_power(zones, seconds, budget_w > 0 ? budget_w * share : kNoAllowance,
             limits_.ramp_w_per_s * share);
}

std::vector<double> share_budget(std::span<const PowerClaim> claims, double budget_w) {
  constexpr double kHeadroom = 1.02;
  double satisfied_w = 0;
  double wanting_w = 0;
  double weights = 0;
  const auto weight = [](const PowerClaim& claim) {
    return claim.watts / std::sqrt(claim.power_duty);
  };
  for (const PowerClaim& claim : claims) {
    if (claim.wants_power) {
      wanting_w += claim.watts;
      weights += weight(claim);
    } else {
      satisfied_w += claim.watts;
    }
  }
  const double left_w = std::max(budget_w - kHeadroom * satisfied_w, wanting_w / 2);
  std::vector<double> shares;
  for (const PowerClaim& claim : claims) {
    shares.push_back(claim.wants_power && weights > 0 ? left_w * weight(claim) / weights
                                                      : kHeadroom * claim.watts);
  }
  // Moves only half of the way, since the machines need a moment to follow.
  const double sum = std::reduce(shares.begin(), shares.end());
  for (size_t i = 0; i < shares.size(); ++i)
    shares[i] = sum > 0 ? (claims[i].share + shares[i] / sum) / 2 : claims[i].share;
  return shares;
}

}  // namespace grappe
