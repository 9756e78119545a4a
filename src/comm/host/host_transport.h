// The transport for collectives over host memory. Members that have the same address are on one
// machine, and use shared memory. The others use TCP.
#pragma once

#include "comm/communicator.h"

namespace grappe {

struct HostTransportOptions {
  std::string address = "127.0.0.1";  // of the interface to listen on
  std::chrono::milliseconds deadline = kCollectiveDeadline;
  // The time in which the network must give a connection to a member that has its address out.
  std::chrono::milliseconds connect_deadline = deadline;
};

// Its communicators take HostStreams.
std::unique_ptr<Transport> make_host_transport(Rendezvous& rendezvous,
                                               HostTransportOptions options = {});

}  // namespace grappe
