#include "health/policies/power_governor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace grappe {
namespace {

constexpr double kSmoothingSeconds = 0.3;
// The power's error falls by this much of itself in a second. More would ring with a slow sensor.
constexpr double kPowerGain = 1;
// Duty grows by at most this much of itself in a second, so that its price is known as it does.
constexpr double kMostGrowth = 2;
// A worker that has rested this recently is still held back by its duty.
constexpr double kWantingSeconds = 1;

// Within the band under the limit, duty falls as the temperature rises, and creeps towards the aim.
constexpr double kBandCelsius = 10;
constexpr double kAimBelowCelsius = 0.5;
constexpr double kDutyPerCelsius = 1 / kBandCelsius;
constexpr double kDutyPerCelsiusSecond = 0.04;
constexpr double kSpareDuty = 0.025;  // for each degree of room
// A die that changes faster than this would ring, and is steered more softly.
constexpr double kGentleCelsiusPerSecond = 6;
constexpr double kSteepnessMemorySeconds = 300;

double smoothed(std::optional<double> before, double now, double seconds) {
  return std::lerp(before.value_or(now), now, seconds / (seconds + kSmoothingSeconds));
}

}  // namespace

PowerGovernor::PowerGovernor(const PowerSection& limits, size_t zones)
    : limits_(limits),
      tracks_(zones),
      power_duty_(limits.budget_w > 0 || limits.ramp_w_per_s > 0 ? kLeastDuty : 1) {
  for (Track& track : tracks_) track.heat_duty = limits.max_temperature_c > 0 ? kLeastDuty : 1;
}

double PowerGovernor::duty(size_t zone) const {
  return std::min(power_duty_, tracks_[zone].heat_duty);
}

bool PowerGovernor::wants_power() const { return since_wanting_s_ < kWantingSeconds; }

void PowerGovernor::learn(Track& track, const Zone& zone, double seconds) {
  track.activity = smoothed(track.activity, zone.activity, seconds);
  if (!zone.watts) return;
  const double watts = track.watts.emplace(smoothed(track.watts, *zone.watts, seconds));
  track.idle_w = std::min(track.idle_w, watts);
  // The floor is for a zone that was never seen idle.
  if (track.activity > kLeastDuty / 2)
    track.watts_per_duty = std::max((watts - track.idle_w) / track.activity, watts / 2);
}

void PowerGovernor::hold_temperature(Track& track, const Zone& zone, double seconds) const {
  if (limits_.max_temperature_c == 0 || !zone.celsius) return;
  const double now = smoothed(track.celsius, *zone.celsius, seconds);
  const double rise = now - track.celsius.value_or(now);
  const double room = limits_.max_temperature_c - kAimBelowCelsius - now;
  track.celsius = now;
  track.steepest_celsius_per_s =
      std::max(track.steepest_celsius_per_s * (1 - seconds / kSteepnessMemorySeconds),
               std::abs(rise) / seconds);
  const double gain =
      kGentleCelsiusPerSecond / std::max(track.steepest_celsius_per_s, kGentleCelsiusPerSecond);
  double duty =
      track.heat_duty + gain * kDutyPerCelsiusSecond * std::min(room, 2 * kBandCelsius) * seconds;
  if (room < kBandCelsius / gain) duty -= gain * kDutyPerCelsius * rise;
  // Near the limit, duty that is not used would hold nothing back, and would draw work here.
  if (room < kBandCelsius)
    duty = std::min(duty, track.activity + kSpareDuty * (2 + std::max(room, 0.0)));
  track.heat_duty = std::clamp(duty, kLeastDuty, 1.0);
}

void PowerGovernor::hold_power(std::span<const Zone> zones, double seconds, double allowance_w,
                               double ramp_w) {
  double watts = 0;
  double watts_per_duty = 0;
  double activity = 0;
  since_wanting_s_ += seconds;
  for (size_t i = 0; i < zones.size(); ++i) {
    const Track& track = tracks_[i];
    if (!zones[i].is_used) continue;
    if (!zones[i].watts) return;  // blind, it changes nothing
    watts += *track.watts;
    watts_per_duty += track.watts_per_duty.value_or(*track.watts / kLeastDuty);
    activity = std::max(activity, track.activity);
    if (zones[i].has_rested && power_duty_ <= track.heat_duty) since_wanting_s_ = 0;
  }
  if (watts_per_duty <= 0) return;

  double watts_per_s = kPowerGain * (allowance_w - watts);
  if (ramp_w > 0) watts_per_s = std::clamp(watts_per_s, -ramp_w, ramp_w);
  if (!wants_power()) {
    // Unused duty would come as a jump after a pause, and would delay a cut.
    watts_per_s = std::min(watts_per_s, 0.0);
    if (ramp_w > 0) power_duty_ = std::min(power_duty_, activity + ramp_w / 2 / watts_per_duty);
    if (watts > allowance_w) power_duty_ = std::min(power_duty_, activity);
  }
  const double duty_per_s = std::min(watts_per_s / watts_per_duty, kMostGrowth * power_duty_);
  power_duty_ = std::clamp(power_duty_ + duty_per_s * seconds, kLeastDuty, 1.0);
}

void PowerGovernor::observe(std::span<const Zone> zones, double seconds, double budget_w,
                            double share) {
  for (size_t i = 0; i < zones.size(); ++i) {
    learn(tracks_[i], zones[i], seconds);
    hold_temperature(tracks_[i], zones[i], seconds);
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
  double content_w = 0;
  double wanting_w = 0;
  double weights = 0;
  const auto weight = [](const PowerClaim& claim) {
    return claim.watts / std::sqrt(claim.power_duty);
  };
  for (const PowerClaim& claim : claims) {
    (claim.wants_power ? wanting_w : content_w) += claim.watts;
    weights += claim.wants_power ? weight(claim) : 0;
  }
  const double left_w = std::max(budget_w - kHeadroom * content_w, wanting_w / 2);
  std::vector<double> shares;
  for (const PowerClaim& claim : claims) {
    shares.push_back(claim.wants_power && weights > 0 ? left_w * weight(claim) / weights
                                                      : kHeadroom * claim.watts);
  }
  // Half the way, since the machines need a moment to follow.
  const double sum = std::reduce(shares.begin(), shares.end());
  for (size_t i = 0; i < shares.size(); ++i)
    shares[i] = sum > 0 ? (claims[i].share + shares[i] / sum) / 2 : claims[i].share;
  return shares;
}

}  // namespace grappe
