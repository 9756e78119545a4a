// Forks a child process, signals it and collects its exit status.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <optional>
#include <string>

namespace grappe {

// Owns a child process. The destructor kills it.
class ChildProcess {
 public:
  explicit ChildProcess(pid_t pid) : pid_(pid) {}
  // The caller must be single-threaded. The child exits when `main` returns or its parent dies.
  static ChildProcess fork(const std::function<int()>& main);
  ChildProcess(ChildProcess&& other) noexcept;
  ChildProcess& operator=(ChildProcess&&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  void kill(int signal = SIGKILL) const;
  // Returns waitpid's status, or nullopt while the process is running. Does not block.
  std::optional<int> status();

 private:
  pid_t pid_;
  std::optional<int> status_;
};

// For example "was ended by signal 9 (Killed)" or "exited with code 3".
std::string describe_status(int status);

}  // namespace grappe
