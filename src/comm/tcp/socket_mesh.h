#pragma once

#include <chrono>
#include <map>

#include "comm/communicator.h"
#include "io/file.h"

namespace grappe {

// A TCP connection to each other member of the group, by its index. Both ends show a secret that
// they have from the rendezvous, and all other callers are dropped. The time limit begins once all
// members have come. Throws PeerError.
std::map<int, File> connect_mesh(Rendezvous& rendezvous, const Membership& group,
                                 const std::string& ip, std::chrono::milliseconds timeout);

}  // namespace grappe
