// Uses PR_SET_PDEATHSIG, so that the kernel kills a child when its parent dies.
#include "io/child_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/stopwatch.h"
#include "io/console.h"

namespace grappe {

ChildProcess ChildProcess::fork(const std::function<int()>& main) {
  (void)std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, children leave no exit status
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  if (pid < 0) fail("cannot start a process: {}", std::generic_category().message(errno));
  if (pid > 0) return ChildProcess(pid);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    ::_exit(::getppid() == parent ? main() : 1);
  } catch (const std::exception& error) {
    note("error: {}", error.what());
    ::_exit(1);
  }
}

ChildProcess::ChildProcess(ChildProcess&& other) noexcept
    : pid_(other.pid_), status_(std::exchange(other.status_, 0)) {}

// A child that is blocked in a driver or a file system may take long to die, so the wait is
// bounded.
ChildProcess::~ChildProcess() {
  kill();
  for (const Stopwatch waited; !status() && waited.seconds() < 10;)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
}

void ChildProcess::kill(int signal) const {
  if (!status_) ::kill(pid_, signal);
}

std::optional<int> ChildProcess::status() {
  if (int status = 0; !status_ && ::waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
  return status_;
}

std::string describe_status(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with code {}", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  return fmt::format("was ended by signal {} ({}){}", signal, ::strsignal(signal),
                     signal == SIGKILL ? ", by someone or for lack of memory" : "");
}

}  // namespace grappe
