// The interfaces for communication between ranks: process groups with their collectives, the
// rendezvous store, and the transport that connects them.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>

#include "backend/device.h"
#include "compile/mesh.h"

namespace grappe {

// This is not how lost workers are detected: their agent reports them at once. It is long because a
// healthy peer may be busy with a long step or a slow disk.
constexpr std::chrono::minutes kCollectiveDeadline(60);

// The collectives and point-to-point transfers of one process group. All members must launch them
// in the same order.
class Communicator : public Interface<Communicator> {
 public:
  // Queues a collective on the stream. `launch` must stay alive until it has run. After a lost peer
  // or a missed deadline, whatever waits for the collective throws PeerError.
  virtual void launch(const Launch& launch, Stream& stream) = 0;
  // Blocking transfers of host memory with one of ProcessGroupInfo::peers. Only the host's
  // transport has them.
  virtual void send(int member, std::span<const std::byte> bytes);
  virtual void receive(int member, std::span<std::byte> bytes);
  // Makes the collectives in progress fail, and all later ones. Any thread may call it.
  virtual void abort() = 0;
};

// A key-value store through which the members of a group find each other.
class Rendezvous : public Interface<Rendezvous> {
 public:
  virtual void put(const std::string& key, const std::string& value) = 0;
  // Waits until the key is there. `owner` is the rank that puts it.
  virtual std::string get(const std::string& key, int owner) = 0;

  // A barrier that returns when all ranks have called it.
  void exit_barrier(int rank, int ranks);
};

class Transport : public Interface<Transport> {
 public:
  // Returns when all members have called it. Ranks must connect their groups in order of key.
  virtual std::unique_ptr<Communicator> connect(const ProcessGroupInfo& group) = 0;
  // Names the library and its network, as far as the groups connected so far reveal it.
  virtual std::string describe() const = 0;
  // Aborts the transfers of all its groups on the device, where they would otherwise spin waiting
  // for a lost peer. Peers may then receive garbage without an error. Any thread may call it.
  virtual void free_device() = 0;
};

}  // namespace grappe
