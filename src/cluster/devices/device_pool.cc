// Quarantines are also written to the run directory; evictions and crash counts stay in memory.
#include "cluster/devices/device_pool.h"

#include <algorithm>
#include <cmath>

#include "io/system.h"

namespace grappe {
namespace {

constexpr double kFirstEvictionSeconds = 600;
constexpr double kCrashWindowSeconds = 86'400;

}  // namespace

DevicePool::DevicePool(const RunConfig& config, const WorkerSetup& hardware)
    : hardware_(hardware),
      max_crashes_(config.health.max_crashes),
      quarantine_(config.run.dir),
      devices_(config.cluster.store.endpoints.empty() ? hardware.most_workers : hardware.workers),
      offered_(hardware.workers) {
  const std::vector<FaultyDevice> quarantined = quarantine_.list();
  for (int device = 0; device < std::ssize(devices_) && !quarantined.empty(); ++device) {
    const FaultyDevice own = record_of(device);
    const auto found = std::ranges::find(quarantined, own.key(), &FaultyDevice::key);
    if (found == quarantined.end()) continue;
    devices_[device].is_quarantined = true;
    devices_[device].is_on_record = true;
    note("warning: {} is quarantined, and is left out: {}", own.device, found->reason);
  }
  if (offer().is_all_quarantined) {
    reject(
        "all devices that this machine would use are quarantined. Once they are repaired, run "
        "`grappe "
        "quarantine {} --clear {}`",
        config.run.dir.string(), host_name());
  }
}

FaultyDevice DevicePool::record_of(int device) const {
  return {.host = host_name(),
          .device = hardware_.device_name(device),
          .uuid = hardware_.gpu_uuids.empty() ? "" : hardware_.gpu_uuids.at(device)};
}

std::optional<std::vector<int>> DevicePool::take(int count) {
  std::vector<int> taken;
  for (int device = 0; device < std::ssize(devices_) && std::ssize(taken) < count; ++device) {
    if (devices_[device].is_usable()) taken.push_back(device);
  }
  if (std::ssize(taken) < count) return std::nullopt;
  offered_ = std::max(offered_, count);  // after a resize
  return taken;
}

void DevicePool::announce(DeviceEvent::Kind kind, int device, const std::string& reason) {
  device_events_.push_back(
      {.kind = kind, .device = hardware_.device_name(device), .reason = reason});
  note("{}{}", kind == DeviceEvent::Kind::back ? "" : "warning: ",
       device_events_.back().describe(host_name()));
}

void DevicePool::quarantine(int device, const std::string& reason) {
  if (device >= std::ssize(devices_) || devices_[device].is_quarantined) return;
  devices_[device].is_quarantined = true;
  announce(DeviceEvent::Kind::quarantined, device, reason);
  FaultyDevice record = record_of(device);
  record.reason = reason;
  record.time = unix_seconds();
  try {
    quarantine_.add(record);
    devices_[device].is_on_record = true;
  } catch (const std::exception& error) {
    note("warning: that holds only while this command runs: {}", error.what());
  }
}

void DevicePool::evict(int device, const std::string& reason) {
  State& state = devices_.at(device);
  state.evicted_until_s = age_.seconds() + std::ldexp(kFirstEvictionSeconds, state.evictions);
  ++state.evictions;
  announce(DeviceEvent::Kind::evicted, device, reason);
}

void DevicePool::readmit() {
  for (State& state : devices_) {
    if (state.evicted_until_s) state.evicted_until_s = 0;
  }
}

void DevicePool::count_crash(int device, const std::string& reason) {
  std::vector<double>& crashes_s = devices_.at(device).crashes_s;
  std::erase_if(crashes_s,
                [&](double then) { return age_.seconds() - then > kCrashWindowSeconds; });
  crashes_s.push_back(age_.seconds());
  if (max_crashes_ > 0 && std::ssize(crashes_s) >= max_crashes_)
    quarantine(device, fmt::format("its workers have crashed {} times; last, {}", crashes_s.size(),
                                   reason));
}

std::optional<DeviceOffer> DevicePool::take_updates() {
  if (age_.seconds() - last_check_s_ >= quarantine_.check_every_s()) {
    last_check_s_ = age_.seconds();
    for (int device = 0; device < std::ssize(devices_); ++device) {
      State& state = devices_[device];
      if (state.is_on_record && !quarantine_.holds(record_of(device))) {
        state = {};
        announce(DeviceEvent::Kind::back, device, "the owner has cleared it");
      } else if (state.evicted_until_s && *state.evicted_until_s <= last_check_s_) {
        state.evicted_until_s.reset();
        if (state.is_usable()) announce(DeviceEvent::Kind::back, device, "it may be fast again");
      }
    }
  }
  if (device_events_.empty()) return std::nullopt;
  DeviceOffer update = offer();
  update.device_events = std::exchange(device_events_, {});
  return update;
}

DeviceOffer DevicePool::offer() const {
  const std::span offered = std::span(devices_).first(offered_);
  DeviceOffer offer{
      .workers = static_cast<int>(std::ranges::count_if(offered, &State::is_usable)),
      .most_workers = static_cast<int>(std::ranges::count_if(devices_, &State::is_usable)),
      .is_all_quarantined = std::ranges::all_of(offered, &State::is_quarantined)};
  for (int device = 0; device < std::ssize(devices_); ++device) {
    if (devices_[device].evicted_until_s && !devices_[device].is_quarantined)
      offer.evicted_devices.push_back(hardware_.device_name(device));
  }
  return offer;
}

}  // namespace grappe
