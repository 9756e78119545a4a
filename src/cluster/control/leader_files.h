// Does the leader's routine file I/O: it reads the owner's requests, and writes the status and the
// events.
#pragma once

#include "base/background_thread.h"
#include "cluster/control/control_folder.h"
#include "cluster/control/run_status.h"

namespace grappe {

// A background thread does the I/O, so a mount that hangs does not block the agent. Failed writes
// are retried.
class LeaderFiles {
 public:
  explicit LeaderFiles(const RunDirectory& directory);

  // The status is written at once, and again every few seconds, until it is replaced or
  // stop_leading() is called.
  void post_status(const WriteFence& fence, PublishedStatus status);
  void add_event(std::string_view kind, const Json& details);
  void stop_leading();
  // Waits until everything is written, for at most `wait_s`.
  void await_written(double wait_s);

  // Returns the requests that have been found so far. Each call makes the thread look for new ones
  // once, so the caller must poll.
  std::vector<ControlFolder::Request> take_requests();
  void refuse(const ControlFolder::Request& request, const std::string& reason);

 private:
  struct Mailbox;

  std::shared_ptr<Mailbox> mailbox_;
  BackgroundThread thread_;
};

}  // namespace grappe
