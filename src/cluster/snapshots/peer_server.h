#pragma once

#include <memory>

#include "cluster/snapshots/peer_client.h"
#include "cluster/snapshots/snapshot_store.h"

namespace grappe {

// An agent's HTTP server, on a free port of one interface. It serves the vault, and the board on
// which a generation's workers find each other. Every request must be signed with the run's secret.
class PeerServer {
 public:
  PeerServer(const std::string& secret, const NetworkInterface& interface,
             SnapshotStore& snapshot_store, PeerClient& peers);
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
