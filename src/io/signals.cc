// Uses Linux's signalfd, and leaves SIGHUP alone if it is already ignored.
#include "io/signals.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <initializer_list>

#include "base/error.h"

namespace grappe {
namespace {

int hold(std::initializer_list<int> signals) {
  sigset_t held;
  sigemptyset(&held);
  for (const int signal : signals) sigaddset(&held, signal);
  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler == SIG_IGN) sigdelset(&held, SIGHUP);  // under nohup
  sigprocmask(SIG_BLOCK, &held, nullptr);
  const int descriptor = ::signalfd(-1, &held, SFD_CLOEXEC | SFD_NONBLOCK);
  if (descriptor < 0) fail("cannot watch for signals: {}", std::generic_category().message(errno));
  return descriptor;
}

}  // namespace

HeldSignals::HeldSignals() : file_("signals", hold({SIGINT, SIGTERM, SIGUSR1, SIGHUP, SIGCHLD})) {}

int HeldSignals::take_stop() const {
  for (signalfd_siginfo info{}; ::read(descriptor(), &info, sizeof info) > 0;) {
    if (info.ssi_signo != SIGCHLD) return static_cast<int>(info.ssi_signo);
  }
  return 0;
}

HeldInterrupt::HeldInterrupt() : file_("signals", hold({SIGINT})) {}

bool HeldInterrupt::take() const {
  signalfd_siginfo info{};
  return ::read(file_.descriptor(), &info, sizeof info) > 0;
}

bool HeldInterrupt::await_input(int descriptor) const {
  std::array<pollfd, 2> watched = {{{descriptor, POLLIN, 0}, {file_.descriptor(), POLLIN, 0}}};
  while (::poll(watched.data(), watched.size(), -1) < 0 && errno == EINTR) {
  }
  return !take();
}

}  // namespace grappe
