// Collects what the dashboard, the Prometheus metrics and `grappe report` show of a run, from its
// directory alone.
#pragma once

#include "checkpoint/run_directory.h"
#include "observe/event_digest.h"
#include "observe/history.h"

namespace grappe {

// The first call reads the whole logs, and later calls only their new lines.
class Overview {
 public:
  explicit Overview(const RunDirectory& directory)
      : directory_(directory),
        history_(directory.metrics_file()),
        events_(directory.events_file()) {}

  std::string name() const;
  // The status, the last step, and totals over the events.
  Json figures();
  // The figures, plus the curves, the incidents, the map of machines and one step's timeline.
  Json whole();

 private:
  Json incidents() const;

  RunDirectory directory_;
  History history_;
  EventDigest events_;
};

}  // namespace grappe
