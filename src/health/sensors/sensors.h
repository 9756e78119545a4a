// The interface to a machine's sensors of power, temperature, throttling and hardware faults.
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

// One zone's readings. A field is empty if there is no sensor for it.
struct Reading {
  std::optional<double> watts{};  // with an energy counter, the mean since the last reading
  std::optional<double> celsius{};
  std::optional<Throttle> throttle{};
  std::optional<int64_t> ecc_errors{};  // uncorrectable, since the driver was loaded
  std::string fault{};                  // a fatal fault since the last reading
  std::string contained_fault{};        // one that breaks the process, but not the device
};

struct PowerLimit {
  double watts = 0;
  double least_w = 0;
};

// Reads a machine's zones: each GPU is one zone, or all CPUs together are one. Not thread-safe.
class Sensors : public Interface<Sensors> {
 public:
  virtual std::vector<Reading> read() = 0;
  // Advice for the user when there is no reading of power, or of temperature.
  virtual std::string remedy(bool for_power) const = 0;

  virtual std::optional<PowerLimit> power_limit(size_t /*zone*/) { return std::nullopt; }
  // Returns why the limit is refused, or an empty string.
  virtual std::string set_power_limit(size_t /*zone*/, double /*watts*/) {
    return "only GPUs have one";
  }
};

// Through NVML, which is opened at run time.
std::unique_ptr<Sensors> open_gpu_sensors(std::span<const std::string> uuids);
// Through RAPL and hwmon.
std::unique_ptr<Sensors> open_processor_sensors(const Path& sysfs);

// Reads twice, a moment apart, since power is derived from two readings of an energy counter.
std::vector<Reading> read_settled(Sensors& sensors);

// Turns an energy counter into power. A counter may update less often than it is read.
class EnergyMeter {
 public:
  // The counter wraps to 0 at `range_j`, if that is above 0.
  explicit EnergyMeter(double range_j = 0) : range_j_(range_j) {}

  std::optional<double> watts(std::optional<double> joules, double now_s);

 private:
  double range_j_;
  std::optional<double> joules_;
  double last_change_s_ = 0;
  std::optional<double> watts_;
};

}  // namespace grappe
