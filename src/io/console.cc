// Polls standard error before each write, so that a full pipe never blocks the caller for long.
#include "io/console.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <string>

#include "base/error.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

bool stderr_is_terminal() { return ::isatty(STDERR_FILENO) == 1 && environment("TERM") != "dumb"; }

// Errors are ignored, since a closed standard error must not end a run. A writable pipe accepts
// PIPE_BUF bytes without blocking.
void write_stderr(std::string_view text, std::chrono::milliseconds timeout = {}) {
  pollfd output{STDERR_FILENO, POLLOUT, 0};
  while (!text.empty() && ::poll(&output, 1, static_cast<int>(timeout.count())) > 0) {
    const ssize_t count =
        ::write(STDERR_FILENO, text.data(), std::min<size_t>(text.size(), PIPE_BUF));
    if (count <= 0) return;
    text.remove_prefix(count);
  }
}

size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void write_note(std::string_view line, std::chrono::milliseconds timeout) {
  write_stderr(fmt::format("{}{}\n", stderr_is_terminal() ? kEraseLine : "", line), timeout);
}

void write_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output");
  }
}

StatusLine::StatusLine()
    : on_terminal_(stderr_is_terminal()), last_shown_(std::chrono::steady_clock::now()) {}

StatusLine::~StatusLine() {
  if (on_terminal_) write_stderr(kEraseLine);
}

bool StatusLine::due() const {
  const std::chrono::milliseconds interval(on_terminal_ ? 100 : 5000);
  return std::chrono::steady_clock::now() - last_shown_ >= interval;
}

void StatusLine::show(std::string_view line) {
  last_shown_ = std::chrono::steady_clock::now();
  if (on_terminal_) {
    write_stderr(fmt::format("{}{}", kEraseLine, line.substr(0, terminal_width() - 1)));
  } else {
    write_note(line, {});
  }
}

}  // namespace grappe
