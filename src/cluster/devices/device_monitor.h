// Reads this machine's sensors ten times a second. It passes the readings to the workers, sets
// their duty cycles to hold the power and temperature limits, and collects device faults.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "cluster/devices/gpu_limits.h"
#include "health/policies/power_governor.h"
#include "runtime/hardware.h"
#include "runtime/telemetry.h"

namespace grappe {

// Runs on a thread of its own, since a driver may block.
class DeviceMonitor {
 public:
  struct Fault {
    int device;
    std::string reason;
    bool is_fatal;  // otherwise a new process can use the device
  };

  DeviceMonitor(const RunConfig& config, const WorkerSetup& hardware,
                TelemetryTable& telemetry_table);

  bool measures_power();
  // Sets the devices of the workers that are about to start here. `run_workers` is the worker count
  // of the whole run.
  void set_devices(std::vector<int> devices, int run_workers);
  void set_budget(double watts);
  std::vector<Fault> take_faults();

 private:
  void run(const std::stop_token& stop);
  void govern(std::span<const Reading> readings, double seconds);
  void publish_duties();
  void set_gpu_limits();
  double budget_fraction() const;

  PowerSection power_;
  const WorkerSetup& hardware_;
  TelemetryTable& telemetry_table_;
  std::unique_ptr<Sensors> sensors_;
  GpuLimits limits_;

  std::mutex mutex_;                   // guards the rest
  std::condition_variable_any never_;  // never notified: a sleep that a stop request ends
  PowerGovernor governor_;
  std::vector<int> devices_;
  std::vector<std::pair<double, double>> seen_s_;  // each device's last busy and rest time
  bool measures_power_ = false;
  std::vector<Fault> faults_;
  std::jthread thread_;
};

}  // namespace grappe
