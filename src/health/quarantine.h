// Records faulty devices in the run directory's quarantine/ folder, so that the run leaves them out
// until the owner clears them.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "io/file.h"
#include "io/location.h"

namespace grappe {

constexpr int kQuarantineVersion = 1;

struct FaultyDevice {
  std::string host;
  std::string device;  // "gpu3", "cpu0"
  std::string uuid{};  // identifies a GPU under any host name or index
  std::string reason{};
  double time = 0;  // Unix seconds

  std::string key() const { return uuid.empty() ? host + "/" + device : uuid; }
};

// There is one file for each device. Any agent may add one at any time, without fencing, since a
// faulty device is faulty in every generation.
class Quarantine {
 public:
  explicit Quarantine(const Location& run_directory) : folder_(run_directory / "quarantine") {}

  std::vector<FaultyDevice> list() const;
  // Whether the device is quarantined. If its file cannot be checked, the answer is true.
  bool holds(const FaultyDevice& device) const;
  // How often holds() may be called.
  double check_every_s() const { return folder_.is_in_bucket() ? 10 : 0.5; }
  void add(const FaultyDevice& device) const;
  void clear(const FaultyDevice& device) const;

 private:
  Location path_of(const FaultyDevice& device) const;

  Location folder_;
};

Json to_json(const FaultyDevice& device);

}  // namespace grappe
