#pragma once

#include <sys/types.h>

#include <optional>

#include "io/file.h"

namespace grappe {

// The user whose process has connected from that port of this machine to that one.
std::optional<uid_t> user_of_connection(int from_port, int to_port);

// By the owners and modes of the file and of the folders above it. Nothing stands for any stranger.
bool may_read(std::optional<uid_t> user, const Path& file);

}  // namespace grappe
