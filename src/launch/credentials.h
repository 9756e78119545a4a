// Creates the TLS credentials of the etcd that a submitted run starts for itself.
#pragma once

#include <span>
#include <string>

#include "io/command.h"

namespace grappe {

// One self-signed certificate serves etcd's members and its clients, so only holders of the key
// have access. Both fields are in PEM format.
struct Credentials {
  std::string certificate;
  std::string key;
};

// `names` are the addresses of the store, such as "IP:10.0.0.1" or "DNS:name".
Credentials make_credentials(std::span<const std::string> names);

// `folder` holds store.crt and store.key. These return etcd's command-line options, and the --set
// values for its clients.
Command etcd_security_options(const Path& folder);
std::vector<std::string> store_settings(const std::string& url, const Path& folder);

}  // namespace grappe
