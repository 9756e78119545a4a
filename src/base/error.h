#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace grappe {

enum class ExitCode { done = 0, failed = 1, bad_input = 2, unfit = 69, stopped = 75 };

// The user's input is wrong, and a retry will not help. Every other exception means "failed".
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class DeniedError : public InputError {
 public:
  using InputError::InputError;
};

// This machine cannot take part in the run, and another may do.
class UnfitError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// No whole answer came, and another try may bring one.
class NetworkError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Ends the whole run, since starting its workers again would not help.
class RunError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A device, or its driver, has failed.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Some device has computed wrongly, so no state is trusted but the last that was verified.
class CorruptionError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Another worker went away. Its own error, where it left one, is the one worth showing.
class PeerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw std::runtime_error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace grappe
