// The transport for collectives over host memory, through TCP sockets.
#pragma once

#include "comm/communicator.h"

namespace grappe {

struct TcpOptions {
  std::string address = "127.0.0.1";  // of the interface to listen on
  std::chrono::milliseconds deadline = kCollectiveDeadline;
  // The time that the members of a group have to connect, once all have published their addresses.
  std::chrono::milliseconds connect_deadline = deadline;
};

// Its communicators take HostStreams.
std::unique_ptr<Transport> make_tcp_transport(Rendezvous& rendezvous, TcpOptions options = {});

}  // namespace grappe
