#pragma once

#include "cluster/agent/membership.h"
#include "cluster/peers/http_client.h"
#include "cluster/peers/network.h"
#include "comm/communicator.h"

namespace grappe {

// Calls on agents' servers, from any thread. Failures are PeerErrors that name the interface and
// the peer.
class PeerClient {
 public:
  PeerClient(std::string secret, NetworkInterface interface, double timeout_s)
      : secret_(std::move(secret)), interface_(std::move(interface)), timeout_s_(timeout_s) {}

  // Has the agent at `address` call `own_address` back, where that is given.
  void greet(const std::string& address, const std::string& own_address);
  // Whether any server answers there, of whatever run.
  bool answers(const std::string& address);

  struct Holdings {
    std::vector<HeldCopy> copies;
    bool is_saving = false;
  };
  Holdings list_copies(const std::string& address);

  void read_copy(const std::string& address, const CopyName& name, Range bytes,
                 const std::function<void(std::string_view)>& take,
                 const std::function<bool()>& is_cancelled = {});
  // Has the agent at `address` take a copy from the one at `source`.
  void send_copy(const std::string& address, const HeldCopy& copy, const std::string& source);
  // Reads from the first of the holders that answers. This client must outlive the result.
  std::shared_ptr<const Readable> open_copy(const CopyName& name, CopyHolders holders);

  // A generation's board is on the leader's server. This client must outlive the result.
  std::unique_ptr<Rendezvous> board(const std::string& address, int64_t generation);

 private:
  class Board;

  HttpAnswer call(const std::string& address, HttpCall call);

  std::string secret_;
  NetworkInterface interface_;
  double timeout_s_;
  HttpClient http_;
};

}  // namespace grappe
