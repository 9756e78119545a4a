#pragma once

#include <vector>

#include "base/json.h"
#include "base/stopwatch.h"
#include "cluster/control/run_status.h"
#include "io/console.h"
#include "observe/outage.h"

namespace grappe {

// Follows outages, one of each kind at a time, however many machines have it.
class OutageLog {
 public:
  struct Change {
    Outage outage;
    bool begins;
    OutageStatus details;  // as in an event
  };

  // `machines` has each host with its problems.
  std::vector<Change> look(std::span<const std::pair<std::string, Problems>> machines);
  // For the status.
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

// What a user is told on standard error.
std::string describe(const OutageLog::Change& change);

}  // namespace grappe
