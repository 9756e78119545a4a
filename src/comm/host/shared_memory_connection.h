// A connection between two processes of one machine, through a ring buffer each way.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include "comm/host/connection.h"

namespace grappe {

// Both ends call this with a Unix socket between them, and the same `ring_bytes`. The end that
// `allocates` passes the memory over that socket, so the memory has no name and cannot be left
// behind. Throws std::system_error if the other end does not answer in time.
std::unique_ptr<Connection> connect_by_shared_memory(File socket, bool allocates,
                                                     int64_t ring_bytes,
                                                     std::chrono::milliseconds timeout);

}  // namespace grappe
