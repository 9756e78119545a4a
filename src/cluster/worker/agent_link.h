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

// A worker's side of the link to its agent. A thread of its own sends heartbeats, takes orders and
// watches the main thread. So a worker can be parked, and ended, while it hangs in a collective:
// none is ever aborted and waited for.
class AgentLink {
 public:
  using ExitSnapshotter = std::function<bool(const std::function<void()>& on_progress)>;

  // On the main thread.
  AgentLink(Channel& channel, const HeldSignals& signals, std::string name, double timeout_s);

  const std::shared_ptr<Heartbeat>& heartbeat() const { return heartbeat_; }
  PauseRequest request() const { return request_; }
  void set_exit_snapshotter(ExitSnapshotter exit_snapshotter);
  void send(const WorkerMessage& message, const File* file = nullptr) const {
    channel_.send(encode_message(message), file);
  }
  // From any thread. Parks the state first, unless the worker itself is at fault.
  [[noreturn]] void end(const ExitReason& exit_reason);

 private:
  [[noreturn]] void serve();
  void beat();

  Channel& channel_;
  const HeldSignals& signals_;
  std::string name_;
  double timeout_s_;
  double beat_s_;
  clockid_t main_clock_{};
  std::shared_ptr<Heartbeat> heartbeat_ = std::make_shared<Heartbeat>();
  std::atomic<PauseRequest> request_ = PauseRequest::none;
  std::mutex mutex_;
  ExitSnapshotter exit_snapshotter_;
  std::atomic<double> last_beat_s_ = 0;
  std::atomic<double> last_copied_s_ = 0;
  Stopwatch age_;
};

}  // namespace grappe
