// Receives stop signals through a file descriptor instead of a handler.
#pragma once

#include <csignal>

#include "io/file.h"

namespace grappe {

// Permanently blocks SIGINT, SIGTERM, SIGUSR1, SIGHUP and SIGCHLD in this thread, and in all
// threads and children created later. Each process reads its own signals through this object.
class HeldSignals {
 public:
  HeldSignals();

  // Readable while a signal is pending.
  int descriptor() const { return file_.descriptor(); }
  // Consumes and returns the next signal that asks to stop, or 0 if there is none.
  int take_stop() const;

 private:
  File file_;
};

// Permanently blocks SIGINT alone, in the same way.
class HeldInterrupt {
 public:
  HeldInterrupt();

  // Consumes it if it is pending.
  bool take() const;
  // Waits until the descriptor is readable, and returns false if SIGINT comes first.
  bool await_input(int descriptor) const;

 private:
  File file_;
};

// The signal that a process forwards to its agent. The agent may have received the original too,
// and a second SIGINT would make it quit at once.
inline int passed_on(int signal) { return signal == SIGUSR1 ? SIGUSR1 : SIGTERM; }

}  // namespace grappe
