// Readings feed the PowerGovernor, and its duty cycles reach the workers through shared memory.
#include "cluster/devices/device_monitor.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "data/cache_folder.h"
#include "io/console.h"
#include "io/location.h"

namespace grappe {
namespace {

constexpr std::chrono::milliseconds kReadEvery(100);
constexpr double kSetGpuLimitsEverySeconds = 2;

}  // namespace

namespace {

// With a bucket the limits stay on this machine, and are put back even while that does not answer.
Path power_limits_folder(const RunConfig& config, const WorkerSetup& hardware) {
  if (!is_in_bucket(config.run.dir)) return config.run.dir / "power-limits";
  return hardware.gpu_uuids.empty() ? Path() : private_folder(cache_folder(), "power-limits");
}

}  // namespace

DeviceMonitor::DeviceMonitor(const RunConfig& config, const WorkerSetup& hardware,
                             TelemetryTable& telemetry_table)
    : power_(config.power),
      hardware_(hardware),
      telemetry_table_(telemetry_table),
      sensors_(hardware.open_sensors()),
      limits_(*sensors_, hardware.gpu_uuids, power_limits_folder(config, hardware)),
      governor_(power_, hardware.zones()),
      seen_s_(telemetry_table.size()) {
  // The governor learns what the idle machine draws.
  govern(power_.needs_watts() ? read_settled(*sensors_) : sensors_->read(), 1);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

bool DeviceMonitor::measures_power() {
  const std::scoped_lock lock(mutex_);
  return measures_power_;
}

void DeviceMonitor::set_devices(std::vector<int> devices, int run_workers) {
  const std::scoped_lock lock(mutex_);
  devices_ = std::move(devices);
  for (const int device : devices_) telemetry_table_.at(device).budget_fraction = 1.0 / run_workers;
  publish_duties();
}

void DeviceMonitor::set_budget(double watts) {
  const std::scoped_lock lock(mutex_);
  power_.budget_w = watts;
}

std::vector<DeviceMonitor::Fault> DeviceMonitor::take_faults() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(faults_, {});
}

double DeviceMonitor::budget_fraction() const {
  double sum = 0;
  for (const int device : devices_) sum += telemetry_table_.at(device).budget_fraction;
  return sum;
}

void DeviceMonitor::run(const std::stop_token& stop) {
  for (Stopwatch since_reading, since_limits; !stop.stop_requested();) {
    const std::vector<Reading> readings = sensors_->read();
    if (power_.set_gpu_limits && since_limits.seconds() >= kSetGpuLimitsEverySeconds) {
      since_limits = {};
      set_gpu_limits();
    }
    std::unique_lock lock(mutex_);
    const Stopwatch interval = std::exchange(since_reading, {});
    govern(readings, std::max(interval.seconds(), 1e-3));
    never_.wait_for(lock, stop, kReadEvery, [] { return false; });
  }
}

void DeviceMonitor::govern(std::span<const Reading> readings, double seconds) {
  std::vector<PowerGovernor::Zone> zones;
  for (const Reading& reading : readings) {
    const auto zone = static_cast<int>(zones.size());
    if (!reading.fault.empty()) {
      faults_.push_back({.device = zone, .reason = reading.fault, .is_fatal = true});
    } else if (!reading.contained_fault.empty()) {
      faults_.push_back({.device = zone, .reason = reading.contained_fault, .is_fatal = false});
    }
    zones.push_back({.watts = reading.watts, .celsius = reading.celsius});
  }
  // CPU workers share one zone, so each is credited with an equal fraction of it.
  const size_t workers_in_zone =
      hardware_.gpu_uuids.empty() ? std::max<size_t>(devices_.size(), 1) : 1;
  const double fraction = 1 / static_cast<double>(workers_in_zone);
  for (const int device : devices_) {
    Telemetry& telemetry = telemetry_table_.at(device);
    const Reading& reading = readings[hardware_.zone_of(device)];
    PowerGovernor::Zone& zone = zones[hardware_.zone_of(device)];
    const auto [busy_s, rest_s] =
        std::exchange(seen_s_[device], {telemetry.busy_s, telemetry.rest_s});
    zone.is_used = true;
    zone.activity += fraction * (seen_s_[device].first - busy_s) / seconds;
    zone.has_rested |= seen_s_[device].second > rest_s;
    telemetry.watts = fraction * reading.watts.value_or(NAN);
    telemetry.joules += fraction * reading.watts.value_or(0) * seconds;
    telemetry.celsius = reading.celsius.value_or(NAN);
    telemetry.throttle = reading.throttle ? static_cast<double>(*reading.throttle) : NAN;
  }
  measures_power_ |= readings.front().watts.has_value();
  governor_.observe(zones, std::min(seconds, 0.5), power_.budget_w, budget_fraction());
  publish_duties();
}

void DeviceMonitor::publish_duties() {
  for (const int device : devices_) {
    Telemetry& telemetry = telemetry_table_.at(device);
    telemetry.is_governed = power_.needs_watts() || power_.max_temperature_c > 0;
    telemetry.duty = governor_.duty(hardware_.zone_of(device));
    telemetry.budget_w = power_.budget_w;
    telemetry.power_duty = governor_.power_duty();
    telemetry.wants_power = governor_.wants_power();
  }
}

void DeviceMonitor::set_gpu_limits() {
  std::unique_lock lock(mutex_);
  const std::vector<int> devices = devices_;
  const double allowance_w = power_.budget_w * budget_fraction();
  lock.unlock();
  try {
    for (size_t gpu = 0; gpu < hardware_.gpu_uuids.size(); ++gpu) {
      if (allowance_w > 0 && std::ranges::count(devices, static_cast<int>(gpu)) > 0) {
        limits_.lower(gpu, allowance_w / static_cast<double>(devices.size()));
      } else {
        limits_.restore(gpu);
      }
    }
  } catch (const std::exception& error) {
    note("warning: {}. From here on, the budget is kept by pacing", error.what());
    power_.set_gpu_limits = false;
    for (size_t gpu = 0; gpu < hardware_.gpu_uuids.size(); ++gpu) limits_.restore(gpu);
  }
}

}  // namespace grappe
