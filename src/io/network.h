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

// By its name or one of its addresses. Rejects one that this machine lacks.
NetworkInterface find_interface(const std::string& wanted);

// That of the route to the first HOST:PORT whose route leaves loopback. Nothing is sent. The
// machine's own name plays no part: it often resolves to loopback, or to a stray interface.
std::optional<NetworkInterface> interface_towards(std::span<const std::string> endpoints);

}  // namespace grappe
