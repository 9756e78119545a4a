#pragma once

#include <optional>
#include <string>

#include "io/file.h"

namespace grappe {

// What the kernel says of a network interface's link.
std::optional<double> link_bytes_per_s(const Path& sysfs, const std::string& interface);

// Why a transport between machines is slower than this one's hardware allows, with the cure; or
// nothing.
std::string transport_warning(const Path& sysfs, const std::string& transport,
                              const std::string& interface);

}  // namespace grappe
