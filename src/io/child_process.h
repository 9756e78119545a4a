#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <optional>
#include <string>

namespace grappe {

// A child process, which does not outlive this object.
class ChildProcess {
 public:
  explicit ChildProcess(pid_t pid) : pid_(pid) {}
  // The caller must have no other thread. The child ends with `main`, or with its parent.
  static ChildProcess fork(const std::function<int()>& main);
  ChildProcess(ChildProcess&& other) noexcept;
  ChildProcess& operator=(ChildProcess&&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  void kill(int signal = SIGKILL) const;
  // As waitpid gives it, once the process has ended.
  std::optional<int> status();

 private:
  pid_t pid_;
  std::optional<int> status_;
};

// "was ended by signal 9 (Killed)", "exited with code 3".
std::string describe_status(int status);

}  // namespace grappe
