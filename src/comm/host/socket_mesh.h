// Connects each member of a process group to its peers: by a Unix socket where both have
// the same address, and otherwise by TCP.
#pragma once

#include <chrono>
#include <map>

#include "comm/communicator.h"
#include "comm/host/host_transport.h"
#include "io/file.h"

namespace grappe {

struct PeerSocket {
  File file;
  bool is_local;  // a Unix socket, of type SOCK_SEQPACKET
};

// Returns a socket to each of peers_of(), by its index in the group. Both ends authenticate with
// a secret from the rendezvous store, and other connections are dropped. Throws PeerError.
std::map<int, PeerSocket> connect_mesh(Rendezvous& rendezvous, const ProcessGroupInfo& group,
                                       const HostTransportOptions& options);

}  // namespace grappe
