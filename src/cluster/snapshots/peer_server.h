// An agent's HTTP server. It serves the snapshot store, and the rendezvous store through which a
// generation's workers find each other.
#pragma once

#include <memory>

#include "cluster/snapshots/peer_client.h"
#include "cluster/snapshots/snapshot_store.h"

namespace grappe {

// Listens on a free port of one interface. Every request must be signed with the run's secret.
class PeerServer {
 public:
  // Writes a shard of an emergency checkpoint, and returns its size.
  using WriteShard = std::function<int64_t(const ShardOrder&, std::shared_ptr<const Readable>)>;

  PeerServer(const std::string& secret, const NetworkInterface& interface,
             SnapshotStore& snapshot_store, PeerClient& peers, WriteShard write_shard = {});
  PeerServer(const PeerServer&) = delete;
  PeerServer& operator=(const PeerServer&) = delete;
  ~PeerServer();

  const std::string& address() const { return address_; }

 private:
  class Routes;

  std::unique_ptr<Routes> routes_;
  std::string address_;
};

}  // namespace grappe
