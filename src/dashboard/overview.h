#pragma once

#include "checkpoint/run_directory.h"
#include "observe/event_digest.h"
#include "observe/history.h"

namespace grappe {

// All that the page, the metrics and `status --watch` show of a run, from its directory alone. The
// first look reads the logs whole, and later ones what is new.
class Overview {
 public:
  explicit Overview(const RunDirectory& directory)
      : directory_(directory),
        history_(directory.metrics_file()),
        events_(directory.events_file()) {}

  std::string name() const;
  // The status, the last step and what the events add up to.
  Json figures();
  // Those, with the curves, the incidents, the map and a step's timeline.
  Json whole();

 private:
  Json incidents() const;

  RunDirectory directory_;
  History history_;
  EventDigest events_;
};

}  // namespace grappe
