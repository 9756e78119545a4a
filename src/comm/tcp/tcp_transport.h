#pragma once

#include "comm/communicator.h"

namespace grappe {

struct TcpOptions {
  std::string address = "127.0.0.1";  // of the interface to listen on
  std::chrono::milliseconds deadline = kCollectiveDeadline;
  // For the members of a group to reach each other, once all have come.
  std::chrono::milliseconds connect_deadline = deadline;
};

// Collectives over host memory, through TCP sockets. Its communicators take HostStreams.
std::unique_ptr<Transport> make_tcp_transport(Rendezvous& rendezvous, TcpOptions options = {});

}  // namespace grappe
