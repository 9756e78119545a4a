#pragma once

#include <csignal>

#include "io/file.h"

namespace grappe {

// Holds back SIGINT, SIGTERM, SIGUSR1, SIGHUP and SIGCHLD for good, here and in all threads and
// children made later. Each process reads its own through this.
class HeldSignals {
 public:
  HeldSignals();

  // Readable while one is pending.
  int descriptor() const { return file_.descriptor(); }
  // The next that asks to stop, or 0.
  int take_stop() const;

 private:
  File file_;
};

// For a process that passes one on to its agent, which may have had it too. Two SIGINTs would quit.
inline int passed_on(int signal) { return signal == SIGUSR1 ? SIGUSR1 : SIGTERM; }

}  // namespace grappe
