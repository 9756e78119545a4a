#pragma once

#include <functional>

#include "io/file.h"

namespace grappe {

// Gives the whole lines that lie in [begin, end), each without its newline and with the offset
// after that. It stops where the file has been cut short meanwhile.
void read_lines(const File& file, int64_t begin, int64_t end,
                const std::function<void(std::string_view, int64_t)>& visit);

}  // namespace grappe
