#pragma once

#include <span>
#include <string>

#include "io/command.h"

namespace grappe {

// For a run's own etcd. One certificate vouches for itself, and serves members and clients alike:
// whoever has the key is in, and nobody else. Both are PEM.
struct Credentials {
  std::string certificate;
  std::string key;
};

// `names` are where the store is reached, as "IP:10.0.0.1" or "DNS:name".
Credentials make_credentials(std::span<const std::string> names);

// For a folder with store.crt and store.key: etcd's options, and the --set values of its clients.
Command etcd_security_options(const Path& folder);
std::vector<std::string> store_settings(const std::string& url, const Path& folder);

}  // namespace grappe
