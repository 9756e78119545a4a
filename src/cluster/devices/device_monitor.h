#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "cluster/devices/gpu_limits.h"
#include "health/policies/power_governor.h"
#include "runtime/hardware.h"
#include "runtime/telemetry.h"

namespace grappe {

// Reads this machine's sensors ten times a second, on a thread of its own since a driver may block.
// It shows them to the workers, and governs those.
class DeviceMonitor {
 public:
  struct Fault {
    int device;
    std::string reason;
    bool is_fatal;  // otherwise a new process can use the device
  };

  DeviceMonitor(const RunConfig& config, const Hardware& hardware, TelemetryTable& telemetry_table);

  bool measures_power();
  // The devices of the workers that are about to start, which are some of `run_workers`.
  void machine_ranks(std::vector<int> devices, int run_workers);
  void set_budget(double watts);
  std::vector<Fault> take_faults();

 private:
  void serve(const std::stop_token& stop);
  void govern(std::span<const Reading> readings, double seconds);
  void show_duties();
  void set_limits();
  double share() const;

  PowerSection power_;
  const Hardware& hardware_;
  TelemetryTable& telemetry_table_;
  std::unique_ptr<Sensors> sensors_;
  GpuLimits limits_;

  std::mutex mutex_;  // guards the rest
  std::condition_variable_any never_;
  PowerGovernor governor_;
  std::vector<int> devices_;
  std::vector<std::pair<double, double>> seen_s_;  // each device's busy and rest time
  bool measures_power_ = false;
  std::vector<Fault> faults_;
  std::jthread thread_;
};

}  // namespace grappe
