// Reads the first "Using network" line of the log.
#include "comm/nccl_log.h"

namespace grappe {

std::string describe_nccl(std::istream& log) {
  constexpr std::string_view kMark = "Using network ";
  for (std::string line; std::getline(log, line);) {
    const size_t at = line.find(kMark);
    if (at == std::string::npos) continue;
    const std::string name = line.substr(at + kMark.size(), 40);
    if (name == "Socket") return "NCCL over TCP sockets";
    return name.starts_with("IB") ? "NCCL over InfiniBand verbs" : "NCCL over " + name;
  }
  return "NCCL over an unknown network";
}

}  // namespace grappe
