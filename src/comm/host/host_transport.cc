// Gives each process group its own connections.
#include "comm/host/host_transport.h"

#include <atomic>
#include <system_error>

#include "base/error.h"
#include "comm/host/host_communicator.h"
#include "comm/host/shared_memory_connection.h"
#include "comm/host/socket_mesh.h"
#include "comm/host/topology.h"

namespace grappe {
namespace {

class HostTransport : public Transport {
 public:
  HostTransport(Rendezvous& rendezvous, HostTransportOptions options)
      : rendezvous_(rendezvous), options_(std::move(options)) {}

  std::unique_ptr<Communicator> connect(const ProcessGroupInfo& group) override {
    std::map<int, PeerSocket> sockets = connect_mesh(rendezvous_, group, options_);
    Connections connections;
    // In the order of the members, since each pair waits for both of its ends.
    for (auto& [peer, socket] : sockets) {
      if (!socket.is_local) uses_tcp_ = true;
      connections[peer] = socket.is_local ? share_memory(group, peer, std::move(socket.file))
                                          : connect_by_tcp(std::move(socket.file));
    }
    return std::make_unique<HostCommunicator>(group, std::move(connections), options_.deadline);
  }

  std::string describe() const override { return uses_tcp_ ? "TCP sockets" : "shared memory"; }
  void free_device() override {}  // its transfers run on the host

 private:
  std::unique_ptr<Connection> share_memory(const ProcessGroupInfo& group, int peer,
                                           File socket) const {
    constexpr int64_t kBytesOfAllRings = 512 << 10;  // that a member writes to; they fit the cache
    // Both ends must agree, so this does not count the peers.
    const int64_t rings = is_full_mesh(group) ? std::ssize(group.ranks) - 1 : 16;
    const int64_t ring_bytes = round_up(kBytesOfAllRings / rings, 16 << 10);
    try {
      return connect_by_shared_memory(std::move(socket), group.index < peer, ring_bytes,
                                      options_.deadline);
    } catch (const std::system_error& error) {
      throw PeerError(
          fmt::format("cannot form the group {}: no memory shared with its member {}: {}",
                      group.key, peer, error.code().message()));
    }
  }

  Rendezvous& rendezvous_;
  HostTransportOptions options_;
  std::atomic<bool> uses_tcp_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_host_transport(Rendezvous& rendezvous,
                                               HostTransportOptions options) {
  return std::make_unique<HostTransport>(rendezvous, std::move(options));
}

}  // namespace grappe
