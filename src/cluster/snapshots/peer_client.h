// The client for agents' peer servers, through which snapshots are transferred and workers
// rendezvous.
#pragma once

#include "cluster/coordinator/membership.h"
#include "comm/communicator.h"
#include "io/http.h"
#include "io/network.h"

namespace grappe {

// Asks an agent to write a part that it holds as a shard of an emergency checkpoint.
struct ShardOrder {
  SnapshotPartId name;
  int64_t generation = 0;  // whose fence to write through
  std::string id{};        // of the save
};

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
  // Returns the shard's size.
  int64_t write_shard(const std::string& address, const ShardOrder& order);

  // Spreads its reads over the holders, and passes over those that do not answer. This client must
  // outlive the result.
  std::shared_ptr<const Readable> open_snapshot(const SnapshotPartId& name,
                                                SnapshotHolders holders);

  // A generation's rendezvous store, as a worker sees it through the agent at `address`. Each key
  // lies with its owner's agent. This client and the assignment must outlive the result.
  std::unique_ptr<Rendezvous> rendezvous(const std::string& address,
                                         const RankAssignment& assignment);
  // Asks the agent at `address` for a key that lies with the one at `owner`. Returns nullopt if it
  // has not come after a moment.
  std::optional<std::string> look_up(const std::string& address, int64_t generation,
                                     const std::string& key, const std::string& owner);

 private:
  class RemoteRendezvous;

  HttpResponse call(const std::string& address, HttpRequest call);

  std::string secret_;
  NetworkInterface interface_;
  double timeout_s_;
  HttpClient http_;
};

}  // namespace grappe
