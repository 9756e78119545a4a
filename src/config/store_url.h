// Parses the URL of the etcd store, which is the value of cluster.store.
#pragma once

#include <optional>
#include <string_view>

#include "config/run_config.h"

namespace grappe {

constexpr size_t kMaxStoreUrlBytes = 1000;

// etcd://HOST[:PORT][,HOST[:PORT]]...[/PREFIX], or etcds:// for TLS. An IPv6 host is in brackets.
std::optional<StoreAddress> parse_store_url(std::string_view url);

}  // namespace grappe
