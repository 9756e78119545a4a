#pragma once

#include "base/stopwatch.h"
#include "cluster/coordinator/agent.h"
#include "health/quarantine.h"
#include "io/console.h"
#include "runtime/hardware.h"

namespace grappe {

// Which of this machine's devices the run may use. Devices go by their index.
class DevicePool {
 public:
  // Rejects a machine whose devices are all quarantined.
  DevicePool(const RunConfig& config, const Hardware& hardware);

  // The first usable ones; nothing where there are too few.
  std::optional<std::vector<int>> take(int count);
  // Until it has passed one, and again after a crash.
  bool owes_self_test(int device) const { return !devices_.at(device).is_tested; }
  void on_tested(int device) { devices_.at(device).is_tested = true; }

  void quarantine(int device, const std::string& reason);
  // For ten minutes, and each further time for twice as long.
  void evict(int device, const std::string& reason);
  void readmit();
  void on_crash(int device) { devices_.at(device).is_tested = false; }
  // Too many within a day quarantine it.
  void count_crash(int device, const std::string& reason);

  // Also lets in those whose time is up, and those that the owner has cleared.
  std::optional<DeviceOffer> take_updates();
  DeviceOffer offer() const;

 private:
  struct State {
    bool is_quarantined = false;
    bool is_on_record = false;  // so that the owner can clear it
    bool is_tested = false;
    std::optional<double> evicted_until_s;
    int evictions = 0;
    std::vector<double> crashes_s;

    bool is_usable() const { return !is_quarantined && !evicted_until_s; }
  };

  SickDevice record_of(int device) const;
  void announce(DeviceEvent::Kind kind, int device, const std::string& reason);

  const Hardware& hardware_;
  int max_crashes_;
  Quarantine quarantine_;
  std::vector<State> devices_;
  int offered_;  // the first so many are the machine's offer
  std::vector<DeviceEvent> device_events_;
  Stopwatch age_;
  double looked_s_ = 0;
};

}  // namespace grappe
