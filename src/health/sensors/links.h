// Reports a network link's speed, and warns when workers use sockets on a machine with InfiniBand.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/file.h"

namespace grappe {

// The speed that the kernel reports for a network interface's link.
std::optional<double> link_bytes_per_s(const Path& sysfs, const std::string& interface);

// Says why a transport between machines is slower than this machine's hardware allows, with the
// remedy. Empty if it is not.
std::string transport_warning(const Path& sysfs, const std::string& transport,
                              const std::string& interface);

// What the host transport calls itself within a machine.
inline constexpr std::string_view kSharedMemory = "shared memory";

// Such as "TCP sockets on eth0". Shared memory is on no interface.
std::string describe_route(const std::string& transport, const std::string& interface);

}  // namespace grappe
