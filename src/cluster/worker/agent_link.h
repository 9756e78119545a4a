// Connects a worker to its agent: a background thread sends heartbeats, receives commands and
// watches the main thread.
#pragma once

#include <ctime>
#include <mutex>

#include "base/stopwatch.h"
#include "cluster/worker/messages.h"
#include "cluster/worker/watchdog.h"
#include "io/channel.h"
#include "io/console.h"
#include "io/signals.h"
#include "train/agent_client.h"

namespace grappe {

// Through that thread, a worker can take a just-in-time snapshot and exit while its main thread
// hangs in a collective. So no collective ever has to be aborted and waited for.
class AgentLink {
 public:
  using ExitSnapshotter = std::function<bool(const std::function<void()>& on_progress)>;

  // Must be called on the main thread.
  AgentLink(Channel& channel, const HeldSignals& signals, std::string name, double timeout_s);

  const std::shared_ptr<Heartbeat>& heartbeat() const { return heartbeat_; }
  PauseRequest request() const { return request_; }
  void set_exit_snapshotter(ExitSnapshotter exit_snapshotter);
  void send(const WorkerMessage& message, const File* file = nullptr) const {
    channel_.send(encode_message(message), file);
  }
  // Ends the process, from any thread. It first takes a just-in-time snapshot, unless the exit is
  // orderly or the worker itself is at fault.
  [[noreturn]] void end(const ExitReason& exit_reason);

 private:
  [[noreturn]] void serve();
  void send_heartbeat();

  Channel& channel_;
  const HeldSignals& signals_;
  std::string name_;
  double timeout_s_;
  double heartbeat_interval_s_;
  clockid_t main_clock_{};
  std::shared_ptr<Heartbeat> heartbeat_ = std::make_shared<Heartbeat>();
  std::atomic<PauseRequest> request_ = PauseRequest::none;
  std::mutex mutex_;
  ExitSnapshotter exit_snapshotter_;
  std::atomic<double> last_heartbeat_s_ = 0;
  std::atomic<double> last_snapshot_progress_s_ = 0;
  Stopwatch age_;
};

}  // namespace grappe
