// Each device has a JSON file, named after the hash of its key.
#include "health/quarantine.h"

#include <algorithm>

#include "base/hash.h"
#include "io/json_file.h"
#include "io/system.h"

namespace grappe {

Json to_json(const FaultyDevice& device) {
  return {{"host", device.host},
          {"device", device.device},
          {"uuid", device.uuid.empty() ? Json() : Json(device.uuid)},
          {"reason", device.reason},
          {"time", device.time}};
}

Location Quarantine::path_of(const FaultyDevice& device) const {
  return folder_ / (to_hex(hash_of(device.key())) + ".json");
}

std::vector<FaultyDevice> Quarantine::list() const {
  std::vector<FaultyDevice> devices;
  for (const Location& path : folder_.entries()) {
    if (path.path().extension() != ".json") continue;
    try {
      const Json json = read_json_object(path);
      if (member(json, "format_version") != kQuarantineVersion)
        reject("{} is of another version, which a newer Grappe reads", path.string());
      devices.push_back(reading_json(path.string(), [&] {
        return FaultyDevice{.host = json.at("host"),
                            .device = json.at("device"),
                            .uuid = member_or<std::string>(json, "uuid", ""),
                            .reason = json.at("reason"),
                            .time = json.at("time")};
      }));
    } catch (const InputError& error) {
      if (path.exists()) reject("{}. Removing that file clears its device", error.what());
    }
  }
  std::ranges::sort(devices, {}, &FaultyDevice::time);
  return devices;
}

bool Quarantine::holds(const FaultyDevice& device) const {
  try {
    // Without the folder, the run directory is unavailable.
    return path_of(device).is_file() || (!folder_.is_in_bucket() && !folder_.exists());
  } catch (const std::exception&) {
    return true;
  }
}

void Quarantine::add(const FaultyDevice& device) const {
  Json json = to_json(device);
  json["format_version"] = kQuarantineVersion;
  folder_.make_folder();
  write_json_file(path_of(device), json);
}

void Quarantine::clear(const FaultyDevice& device) const { path_of(device).remove(); }

}  // namespace grappe
