// Tracks when outages begin and end. There is at most one outage of each kind at a time, however
// many machines it affects.
#pragma once

#include <vector>

#include "base/json.h"
#include "base/stopwatch.h"
#include "cluster/control/run_status.h"
#include "io/console.h"
#include "observe/outage.h"

namespace grappe {

class OutageLog {
 public:
  struct Change {
    Outage outage;
    bool begins;
    OutageStatus details;  // as written to the event log
  };

  // Takes each host with its current problems. Returns the outages that have begun or ended since
  // the last call.
  std::vector<Change> update(std::span<const std::pair<std::string, Problems>> machines);
  // The current outages, for the run's status.
  std::vector<OutageStatus> describe() const;

 private:
  struct Entry {
    std::string reason;
    std::vector<std::string> hosts{};  // the first few
    int machines = 0;
    Stopwatch age{};
  };

  static OutageStatus details_of(Outage outage, const Entry& entry);

  std::map<Outage, Entry> entries_;
};

// The message for standard error.
std::string describe(const OutageLog::Change& change);

}  // namespace grappe
