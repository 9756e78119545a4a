// Output for the user: messages and progress on standard error, and results on standard output.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <string_view>
#include <utility>

namespace grappe {

// Writes one line to standard error, over any status line. If the write would block for `timeout`,
// the line is dropped, so that a stalled reader cannot stall the run.
void write_note(std::string_view line,
                std::chrono::milliseconds timeout = std::chrono::milliseconds(50));

template <class... Args>
void note(fmt::format_string<Args...> message, Args&&... args) {
  write_note(fmt::format(message, std::forward<Args>(args)...));
}

// Writes to standard output and flushes it. Throws on failure.
void write_result(std::string_view text);

// Shows progress on standard error. On a terminal it rewrites one line in place, and elsewhere it
// prints a line now and then.
class StatusLine {
 public:
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine();

  // Whether enough time has passed for another update.
  bool due() const;
  void show(std::string_view line);

 private:
  bool on_terminal_;
  std::chrono::steady_clock::time_point last_shown_;
};

}  // namespace grappe
