#pragma once

#include "base/background_thread.h"
#include "cluster/control/control_folder.h"
#include "cluster/control/run_status.h"

namespace grappe {

// What a leader reads and writes between its decisions: the owner's requests, the status, and
// events. A thread of its own does it, so a mount that hangs does not hold the agent up. What
// cannot be written is tried again.
class LeaderFiles {
 public:
  explicit LeaderFiles(const RunDirectory& directory);

  // It is written now, and again every few seconds, until the next or stand_down().
  void post_status(const Fence& fence, PublishedStatus description);
  void add_event(std::string_view kind, const Json& details);
  void stand_down();
  // Returns when all has been written, or after that long.
  void await_written(double wait_s);

  // Those that have come. More are looked for only if this is called again soon.
  std::vector<ControlFolder::Request> take_requests();
  void refuse(const ControlFolder::Request& request, const std::string& reason);

 private:
  struct Mailbox;

  std::shared_ptr<Mailbox> mailbox_;
  BackgroundThread thread_;
};

}  // namespace grappe
