// Forks workers for an agent, which cannot safely fork once it has threads.
#pragma once

#include <list>

#include "base/backoff.h"
#include "cluster/worker/messages.h"
#include "io/channel.h"
#include "io/child_process.h"
#include "io/signals.h"

namespace grappe {

// The server is a process that the agent forks before it starts any thread. So a worker starts in a
// millisecond, with all input as it was validated. A second server stands by, and either can
// replace the other.
class ForkServer {
 public:
  using Main = std::function<void(const WorkerIdentity& order, Channel& to_agent)>;

  // The caller must have no other thread yet. A server forwards stop signals to the caller.
  ForkServer(const Main& main, const HeldSignals& signals);

  // The worker is a child of the caller, and ends with it.
  std::pair<ChildProcess, Channel> spawn(const WorkerIdentity& order);
  // Replaces a server that has exited. Never throws.
  void maintain();

 private:
  std::pair<ChildProcess, Channel> request_process(const Json& order);

  std::list<std::pair<ChildProcess, Channel>> servers_;  // the first takes the orders
  Backoff backoff_{60};
};

}  // namespace grappe
