// Finds the network interface through which this machine talks to the others.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace grappe {

struct NetworkInterface {
  std::string name = "lo";
  std::string ip = "127.0.0.1";

  bool is_loopback() const { return ip.starts_with("127.") || ip == "::1"; }
  std::string describe() const { return name + " (" + ip + ")"; }
  std::string with_port(int port) const;
};

// Finds an interface by name or by address. Throws InputError if this machine has no such one.
NetworkInterface find_interface(const std::string& wanted);

// Returns the interface of the route to the first HOST:PORT that is not reached through loopback.
// No packet is sent. The machine's own host name is not used, since it often resolves to loopback
// or to the wrong interface.
std::optional<NetworkInterface> interface_towards(std::span<const std::string> endpoints);

}  // namespace grappe
