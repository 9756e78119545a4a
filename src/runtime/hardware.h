// Chooses this machine's back end, transport and number of workers.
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
struct WorkerSetup {
  int workers = 1;
  std::unique_ptr<Backend> backend;
  // Makes the transport for device memory. Empty if the host's transport can reach that memory.
  std::function<std::unique_ptr<Transport>(Rendezvous&)> make_transport;
  // Call this in a process that will have peers on any machine, before it opens a device.
  std::function<void()> prepare_for_peers = [] {};
  int most_workers = 1;
  // The same machine with another number of workers.
  std::function<WorkerSetup(int workers)> resized{};
  std::vector<std::string> gpu_uuids{};  // of all that are visible

  // CPU workers are not bound to cores, so their device names are only labels: "cpu0", "cpu1".
  std::string device_name(int index) const;
  // A zone is what one set of sensors covers: a GPU, or the processor that all CPU workers share.
  size_t zones() const { return std::max<size_t>(1, gpu_uuids.size()); }
  size_t zone_of(int device) const { return gpu_uuids.empty() ? 0 : device; }
  std::unique_ptr<Sensors> open_sensors() const;
};

// Resolves run.device, run.threads and --workers. The default is one worker for each GPU.
WorkerSetup choose_hardware(const RunSection& run, std::optional<int> workers);

}  // namespace grappe
