// Tracks which of this machine's devices the run may use: those that are neither quarantined as
// faulty nor evicted as slow.
#pragma once

#include "base/stopwatch.h"
#include "cluster/coordinator/agent.h"
#include "health/quarantine.h"
#include "io/console.h"
#include "runtime/hardware.h"

namespace grappe {

// Devices are identified by their index.
class DevicePool {
 public:
  // Rejects a machine whose devices are all quarantined.
  DevicePool(const RunConfig& config, const WorkerSetup& hardware);

  // Returns the first `count` usable devices, or nullopt if there are too few.
  std::optional<std::vector<int>> take(int count);
  // True until the device has passed a self-test, and again after a crash.
  bool needs_self_test(int device) const { return !devices_.at(device).is_tested; }
  void on_tested(int device) { devices_.at(device).is_tested = true; }

  void quarantine(int device, const std::string& reason);
  // The first eviction lasts ten minutes, and each further one twice as long as the last.
  void evict(int device, const std::string& reason);
  void readmit();
  void on_crash(int device) { devices_.at(device).is_tested = false; }
  // Too many crashes within a day quarantine the device.
  void count_crash(int device, const std::string& reason);

  // Returns the new offer if a device's state has changed. It first readmits the devices whose
  // eviction has ended, and those that the owner has cleared from quarantine.
  std::optional<DeviceOffer> take_updates();
  DeviceOffer offer() const;

 private:
  struct State {
    bool is_quarantined = false;
    bool is_on_record = false;  // it has a quarantine file, which the owner can clear
    bool is_tested = false;
    std::optional<double> evicted_until_s;
    int evictions = 0;
    std::vector<double> crashes_s;

    bool is_usable() const { return !is_quarantined && !evicted_until_s; }
  };

  FaultyDevice record_of(int device) const;
  void announce(DeviceEvent::Kind kind, int device, const std::string& reason);

  const WorkerSetup& hardware_;
  int max_crashes_;
  Quarantine quarantine_;
  std::vector<State> devices_;
  int offered_;  // the machine offers this many devices, from index 0
  std::vector<DeviceEvent> device_events_;
  Stopwatch age_;
  double last_check_s_ = 0;
};

}  // namespace grappe
