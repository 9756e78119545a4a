#pragma once

#include <fmt/core.h>

#include <chrono>
#include <string_view>
#include <utility>

namespace grappe {

// Writes one whole line to standard error, over any status line. If nobody takes it for that long,
// it is dropped, so that a reader that has stopped does not stop the run.
void write_note(std::string_view line,
                std::chrono::milliseconds timeout = std::chrono::milliseconds(50));

template <class... Args>
void note(fmt::format_string<Args...> message, Args&&... args) {
  write_note(fmt::format(message, std::forward<Args>(args)...));
}

// Writes to standard output at once, and fails if it cannot.
void write_result(std::string_view text);

// Progress on standard error: one line rewritten in place on a terminal, occasional plain lines
// elsewhere.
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
