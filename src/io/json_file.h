// Reads small JSON files with a limit on their size, and writes them atomically.
#pragma once

#include "base/json.h"
#include "io/location.h"

namespace grappe {

Json read_json_object(const Location& file);
void write_json_file(const Location& file, const Json& value);

}  // namespace grappe
