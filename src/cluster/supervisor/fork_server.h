#pragma once

#include <list>

#include "base/backoff.h"
#include "cluster/worker/messages.h"
#include "io/channel.h"
#include "io/child_process.h"
#include "io/signals.h"

namespace grappe {

// Forks workers for an agent, which cannot do so itself once it has threads. It is a copy of the
// agent from before that, so a worker starts in a millisecond, with all input as it was checked.
// A second copy stands by, and either can replace the other.
class ForkServer {
 public:
  using Main = std::function<void(const WorkerOrder& order, Channel& to_agent)>;

  // The caller must have no other thread yet. A signal to stop is passed on to it.
  ForkServer(const Main& main, const HeldSignals& signals);

  // The worker is a child of the caller, and ends with it.
  std::pair<ChildProcess, Channel> spawn(const WorkerOrder& order);
  // Replaces a copy that has ended. Never throws.
  void tend();

 private:
  std::pair<ChildProcess, Channel> request_process(const Json& order);

  std::list<std::pair<ChildProcess, Channel>> copies_;  // the first serves
  Backoff backoff_{60};
};

}  // namespace grappe
