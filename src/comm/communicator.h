#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>

#include "backend/device.h"
#include "compile/mesh.h"

namespace grappe {

// Not a test for lost workers, whom their agent reports at once: a peer may rightly be busy with a
// long step or a slow disk.
constexpr std::chrono::minutes kCollectiveDeadline(60);

// The collectives and transfers of one group. Members launch them in one order.
class Communicator : public Interface<Communicator> {
 public:
  // Queues one on the stream. The launch must live until it has run. A lost peer or a missed
  // deadline shows as a PeerError from whatever waits for it.
  virtual void launch(const Launch& launch, Stream& stream) = 0;
  // From any thread: makes what is under way fail, and all that follows.
  virtual void abort() = 0;
};

// Where the members of a group find each other.
class Rendezvous : public Interface<Rendezvous> {
 public:
  virtual void put(const std::string& key, const std::string& value) = 0;
  // Waits until the key is there.
  virtual std::string get(const std::string& key) = 0;

  // Returns when all ranks have called it.
  void leave_together(int rank, int ranks);
};

class Transport : public Interface<Transport> {
 public:
  // Returns when all members have called it. Ranks must connect their groups in order of key.
  virtual std::unique_ptr<Communicator> connect(const Membership& group) = 0;
  // The library and what it sends over, as far as the groups so far have shown.
  virtual std::string describe() const = 0;
  // From any thread: takes the transfers of all its groups off the device, where they would
  // otherwise spin for a lost peer. Peers may then receive anything, and not be told.
  virtual void free_device() = 0;
};

// Small blocking collectives over host memory among all workers.
class HostGroup {
 public:
  // `transport` must reach host memory. Each thread that communicates needs a name of its own.
  HostGroup(Transport& transport, const std::string& name, int rank, int workers);

  void sum(std::span<int64_t> values);
  void sum(std::span<float> values);
  // Every rank's text, by rank.
  std::vector<std::string> gather(const std::string& own);
  void abort();

 private:
  void all_reduce(const Operand& values);

  int rank_;
  int workers_;
  std::unique_ptr<Communicator> communicator_;  // null for a lone worker
};

}  // namespace grappe
