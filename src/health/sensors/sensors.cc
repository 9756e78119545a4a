// Power is the counter's change over time, and is held briefly while the counter is still.
#include "health/sensors/sensors.h"

#include <array>
#include <thread>

namespace grappe {

std::string name_of(Throttle throttle) {
  return std::array{"none", "power", "heat", "hardware"}.at(static_cast<size_t>(throttle));
}

std::vector<Reading> read_settled(Sensors& sensors) {
  sensors.read();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  return sensors.read();
}

std::optional<double> EnergyMeter::watts(std::optional<double> joules, double now_s) {
  constexpr double kStaleSeconds = 3;
  if (joules && joules == joules_)
    return now_s - last_change_s_ < kStaleSeconds ? watts_ : std::nullopt;
  watts_.reset();
  if (joules && joules_ && now_s > last_change_s_ && (*joules > *joules_ || range_j_ > 0)) {
    const double wrapped_j = *joules < *joules_ ? range_j_ : 0;
    watts_ = (*joules - *joules_ + wrapped_j) / (now_s - last_change_s_);
  }
  joules_ = joules;
  last_change_s_ = now_s;
  return watts_;
}

}  // namespace grappe
