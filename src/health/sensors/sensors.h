#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/file.h"

namespace grappe {

enum class Throttle : uint8_t { none, power, heat, hardware };
std::string name_of(Throttle throttle);

// What has no sensor is empty.
struct Reading {
  std::optional<double> watts{};  // the mean since the reading before, where energy is counted
  std::optional<double> celsius{};
  std::optional<Throttle> throttle{};
  std::optional<int64_t> ecc_errors{};  // uncorrectable, since the driver was loaded
  std::string fault{};                  // a fatal one since the reading before
  std::string contained_fault{};        // one that spoils the device's process, and not the device
};

struct PowerLimit {
  double watts = 0;
  double least_w = 0;
};

// Of a machine's zones: its GPUs one by one, or its processors as one. For one thread at a time.
class Sensors : public Interface<Sensors> {
 public:
  virtual std::vector<Reading> read() = 0;
  // What to do where there is no reading of power, or of temperature.
  virtual std::string remedy(bool for_power) const = 0;

  virtual std::optional<PowerLimit> power_limit(size_t /*zone*/) { return std::nullopt; }
  // Why it is refused; empty if it is not.
  virtual std::string set_power_limit(size_t /*zone*/, double /*watts*/) {
    return "only GPUs have one";
  }
};

// Through NVML, which is opened at run time.
std::unique_ptr<Sensors> open_gpu_sensors(std::span<const std::string> uuids);
// Through RAPL and hwmon.
std::unique_ptr<Sensors> open_processor_sensors(const Path& sysfs);

// Power takes two readings of an energy counter, a moment apart.
std::vector<Reading> read_settled(Sensors& sensors);

// Turns a counter of energy into power. A counter may tick less often than it is read.
class EnergyMeter {
 public:
  // It goes back to 0 at `range_j`, where that is above 0.
  explicit EnergyMeter(double range_j = 0) : range_j_(range_j) {}

  std::optional<double> watts(std::optional<double> joules, double now_s);

 private:
  double range_j_;
  std::optional<double> joules_;
  double then_s_ = 0;
  std::optional<double> watts_;
};

}  // namespace grappe
