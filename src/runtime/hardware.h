#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "comm/communicator.h"
#include "config/run_config.h"

namespace grappe {

class Sensors;

constexpr int kMaxLocalWorkers = 256;

// This machine's workers, and what they run on.
struct Hardware {
  int workers = 1;
  std::unique_ptr<Backend> backend;
  // For device memory. Empty where the host's transport reaches it.
  std::function<std::unique_ptr<Transport>(Rendezvous&)> make_transport;
  // For a process that will have peers, on any machine. It must not have opened a device yet.
  std::function<void()> prepare_for_peers = [] {};
  int most_workers = 1;
  // The same machine with another number of workers.
  std::function<Hardware(int workers)> resized{};
  std::vector<std::string> gpu_uuids{};  // of all that are visible

  // CPU workers are not bound to cores, so their devices are only places: "cpu0", "cpu1".
  std::string device_name(int index) const;
  size_t zones() const { return std::max<size_t>(1, gpu_uuids.size()); }
  size_t zone_of(int device) const { return gpu_uuids.empty() ? 0 : device; }
  std::unique_ptr<Sensors> open_sensors() const;
};

// Settles run.device, run.threads and --workers, whose default is one for each GPU.
Hardware choose_hardware(const RunSection& run, std::optional<int> workers);

}  // namespace grappe
