// Parses the address that a server is to listen on.
#pragma once

#include <optional>
#include <string>

#include "base/text.h"
#include "config/run_config.h"

namespace grappe {

// Takes HOST:PORT, or a port alone for loopback.
inline std::optional<ListenAddress> parse_listen_address(const std::string& text) {
  const size_t colon = text.rfind(':');
  const std::optional<int64_t> port = parse_integer(text.substr(colon + 1));
  std::string host = colon == std::string::npos ? ListenAddress().host : text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const bool is_valid_host = !host.empty() && host.find('/') == std::string::npos;
  if (!port || *port < 0 || *port > 65535 || !is_valid_host) return std::nullopt;
  return ListenAddress{.host = host, .port = static_cast<int>(*port), .is_auto = false};
}

}  // namespace grappe
