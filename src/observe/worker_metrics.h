// What rank 0 measures of the workers and of their network, for `grappe status` and the dashboard.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/json.h"

namespace grappe {

// Of a recent step. What is not measured is absent.
struct WorkerMetrics {
  std::optional<std::string> device{};
  std::optional<int> micro_batches{};
  std::optional<double> compute_s{};
  std::optional<double> peer_wait_s{};
  std::optional<double> data_wait_s{};
  std::optional<double> rest_s{};
  std::optional<double> duty{};
  std::optional<double> watts{};
  std::optional<double> temperature_c{};
  std::optional<std::string> throttling{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(WorkerMetrics, device, micro_batches, compute_s,
                                                peer_wait_s, data_wait_s, rest_s, duty, watts,
                                                temperature_c, throttling)

struct NetworkMetrics {
  std::string transport{};
  std::string interface {};
  int64_t bytes_per_s = 0;
  std::optional<std::string> warning{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(NetworkMetrics, transport, interface, bytes_per_s,
                                                warning)

}  // namespace grappe
