// A stream of bytes each way between two members of a process group.
#pragma once

#include <poll.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "base/interface.h"
#include "io/file.h"

namespace grappe {

enum class Direction : uint8_t { send, receive };

// Nothing here blocks. Only one thread may use a connection at a time.
class Connection : public Interface<Connection> {
 public:
  // Moves what it can, and returns the number of bytes. Throws std::system_error if the peer is
  // lost.
  virtual size_t transfer(Direction direction, std::span<std::byte> bytes) = 0;
  // What to poll until transfer() can go on, or nullopt if it can now.
  virtual std::optional<pollfd> begin_wait(Direction direction) = 0;
  // Call this when that poll has reported an event.
  virtual void end_wait() {}
};

// By the index of the other member in the group.
using Connections = std::map<int, std::unique_ptr<Connection>>;

std::unique_ptr<Connection> connect_by_tcp(File socket);

}  // namespace grappe
