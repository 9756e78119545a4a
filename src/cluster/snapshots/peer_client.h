// The client for agents' peer servers, through which snapshots are transferred and workers
// rendezvous.
#pragma once

#include "cluster/coordinator/membership.h"
#include "comm/communicator.h"
#include "io/http.h"
#include "io/network.h"

namespace grappe {

// Thread-safe. Failures are PeerErrors that name the interface and the peer.
class PeerClient {
 public:
  PeerClient(std::string secret, NetworkInterface interface, double timeout_s)
      : secret_(std::move(secret)), interface_(std::move(interface)), timeout_s_(timeout_s) {}

  // Checks that the agent at `address` answers, and has it call `own_address` back if that is
  // given.
  void ping(const std::string& address, const std::string& own_address);
  // Whether any server answers there, of whatever run.
  bool answers(const std::string& address);

  struct Holdings {
    std::vector<HeldSnapshot> snapshots;
    bool is_saving = false;
  };
  Holdings list_snapshots(const std::string& address);

  void read_snapshot(const std::string& address, const SnapshotPartId& name, Range bytes,
                     const std::function<void(std::string_view)>& take,
                     const std::function<bool()>& is_cancelled = {});
  // Has the agent at `address` fetch a snapshot from the agent at `source`.
  void send_snapshot(const std::string& address, const HeldSnapshot& snapshot,
                     const std::string& source);
  // Reads from the first of the holders that answers. This client must outlive the result.
  std::shared_ptr<const Readable> open_snapshot(const SnapshotPartId& name,
                                                SnapshotHolders holders);

  // A generation's rendezvous store, which is on the leader's server. This client must outlive the
  // result.
  std::unique_ptr<Rendezvous> rendezvous(const std::string& address, int64_t generation);

 private:
  class RemoteRendezvous;

  HttpResponse call(const std::string& address, HttpRequest call);

  std::string secret_;
  NetworkInterface interface_;
  double timeout_s_;
  HttpClient http_;
};

}  // namespace grappe
