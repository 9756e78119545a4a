// Reads the complete lines of a file that another process may be appending to or truncating.
#pragma once

#include <functional>

#include "io/file.h"

namespace grappe {

// Calls `visit` for each complete line in [begin, end), with its text and the offset after its
// newline. The text has no newline. Stops early if the file is truncated meanwhile.
void read_lines(const File& file, int64_t begin, int64_t end,
                const std::function<void(std::string_view, int64_t)>& visit);

}  // namespace grappe
