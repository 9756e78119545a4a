// Writes indented JSON, since people also read these files.
#include "io/json_file.h"

namespace grappe {

Json read_json_object(const Location& file) {
  Json value = parse_json(file.read(kMaxJsonBytes), file.string());
  if (!value.is_object()) reject("{} must hold a JSON object", file.string());
  return value;
}

void write_json_file(const Location& file, const Json& value) {
  file.write(value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace grappe
