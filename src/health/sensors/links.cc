// Reads class/net and class/infiniband in sysfs.
#include "health/sensors/links.h"

#include <fmt/core.h>

#include "base/text.h"
#include "io/system.h"

namespace grappe {
namespace {

// "mlx5_0 at 200 Gb/sec (4X HDR)"; empty where there is none.
std::string active_infiniband_port(const Path& sysfs) {
  for (const Path& adapter : entries_of(sysfs / "class/infiniband")) {
    for (const Path& port : entries_of(adapter / "ports")) {
      if (first_line(port / "state").ends_with(": ACTIVE") &&
          first_line(port / "link_layer") == "InfiniBand")
        return fmt::format("{} at {}", adapter.filename().string(), first_line(port / "rate"));
    }
  }
  return "";
}

}  // namespace

std::optional<double> link_bytes_per_s(const Path& sysfs, const std::string& interface) {
  const int64_t megabits =
      parse_integer(first_line(sysfs / "class/net" / interface / "speed")).value_or(0);
  return megabits > 0 ? std::optional(static_cast<double>(megabits) * 1e6 / 8) : std::nullopt;
}

std::string describe_route(const std::string& transport, const std::string& interface) {
  return transport == kSharedMemory ? transport : fmt::format("{} on {}", transport, interface);
}

std::string transport_warning(const Path& sysfs, const std::string& transport,
                              const std::string& interface) {
  constexpr std::string_view kInfinibandType = "32";
  const std::string port = active_infiniband_port(sysfs);
  if (port.empty() || !transport.ends_with("sockets")) return "";
  const bool is_nccl = transport.starts_with("NCCL");
  if (!is_nccl && first_line(sysfs / "class/net" / interface / "type") == kInfinibandType)
    return "";
  return fmt::format("this machine has InfiniBand ({}), and the workers use {} on {}. {}", port,
                     transport, interface,
                     is_nccl ? "Install libibverbs, let the job reach /dev/infiniband, and unset "
                               "NCCL_IB_DISABLE"
                             : "Set cluster.interface to the InfiniBand one, such as ib0");
}

}  // namespace grappe
