// Writes indented JSON, since people also read these files.
#include "io/json_file.h"

namespace grappe {

Json read_json_object(const Path& path) {
  Json value = parse_json(read_file(path, kMaxJsonBytes), path.string());
  if (!value.is_object()) reject("{} must hold a JSON object", path.string());
  return value;
}

void write_json_file(const Path& path, const Json& value) {
  write_file_atomically(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace grappe
