// Reads small JSON files with a limit on their size, and writes them atomically.
#pragma once

#include "base/json.h"
#include "io/file.h"

namespace grappe {

Json read_json_object(const Path& path);
void write_json_file(const Path& path, const Json& value);

}  // namespace grappe
