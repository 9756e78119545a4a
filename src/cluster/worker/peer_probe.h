// Finds a network partition where the watchdog has no step to time: in a generation's first step,
// and between steps, as in an evaluation.
#pragma once

#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "runtime/heartbeat.h"

namespace grappe {

// While no step ends, its thread calls the other machines in turn, one in each `timeout_s`.
class PeerProbe {
 public:
  // Throws PeerError if the machine at the address does not answer.
  using Ping = std::function<void(const std::string& address)>;
  using OnUnreachable = std::function<void(const std::string& reason)>;

  // `on_unreachable` is called once, on the probe's thread.
  PeerProbe(std::vector<std::string> addresses, const Heartbeat& heartbeat, double timeout_s,
            Ping ping, OnUnreachable on_unreachable);

 private:
  void watch(const std::stop_token& stop);

  std::vector<std::string> addresses_;
  const Heartbeat& heartbeat_;
  double timeout_s_;
  Ping ping_;
  OnUnreachable on_unreachable_;
  std::jthread thread_;
};

}  // namespace grappe
