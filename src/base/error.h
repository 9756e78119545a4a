// The program's exit codes and exception types. An exception's type decides how a run reacts to it.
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

// Permission was denied.
class DeniedError : public InputError {
 public:
  using InputError::InputError;
};

// This machine cannot take part in the run, but another one might.
class UnfitMachineError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// No complete response arrived. A retry may succeed.
class NetworkError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Ends the whole run, since restarting its workers would not help.
class RunError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A device, or its driver, has failed.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Silent data corruption: a device computed a wrong result. Only the last verified state is
// trusted.
class CorruptionError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Another worker is gone. If it left an error of its own, that is the one to show.
class PeerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws InputError.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

// Throws std::runtime_error, for failures that are not caused by the input.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw std::runtime_error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace grappe
