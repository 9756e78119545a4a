// Finds which local user is behind a loopback connection, and whether that user may read a file.
// The dashboard uses this to honour the run directory's permissions.
#pragma once

#include <sys/types.h>

#include <optional>

#include "io/file.h"

namespace grappe {

// The user whose process has connected from `from_port` to `to_port` on this machine; nullopt if
// that is unknown or ambiguous.
std::optional<uid_t> user_of_connection(int from_port, int to_port);

// Judges by the owners and modes of the file and of the folders above it. An unknown user (nullopt)
// has only the permissions for "others".
bool may_read(std::optional<uid_t> user, const Path& file);

}  // namespace grappe
