// Runs thousands of workers as fibers of one thread, on a network and a storage that count what
// each of them does. Above the connections and the storage, all code is the workers' own.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "io/storage.h"

namespace grappe::test {

struct Costs {
  int64_t connections = 0;
  int64_t messages = 0;  // sent
  int64_t rendezvous_requests = 0;
  int64_t storage_requests = 0;
  int64_t shard_bytes = 0;  // read and written
};

// What the storage holds, by key.
using Objects = std::map<std::string, std::shared_ptr<const std::string>>;

struct SimulatedWorker {
  int rank;
  Transport& transport;
  Rendezvous& rendezvous;
  std::shared_ptr<Storage> storage;
};

// Returns each worker's costs. Throws what a worker throws, and if the workers wait for each other.
std::vector<Costs> simulate_workers(int workers, Objects& objects,
                                    const std::function<void(const SimulatedWorker&)>& body);

}  // namespace grappe::test
