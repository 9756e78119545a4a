// The sensors are opened in a subprocess, with a timeout.
#include "cluster/devices/power_settings.h"

#include "base/error.h"
#include "health/sensors/sensors.h"
#include "runtime/subprocess_call.h"

namespace grappe {
namespace {

void check_zone(const PowerSection& power, Sensors& sensors, size_t zone, const Reading& reading,
                const std::string& name) {
  if (power.needs_watts() && !reading.watts) {
    reject("{} is set, and the power of {} is unknown. {}. Or drop the key",
           power.budget_w > 0 ? "power.budget_w" : "power.ramp_w_per_s", name,
           sensors.remedy(true));
  }
  if (power.max_temperature_c > 0 && !reading.celsius) {
    reject(
        "power.max_temperature_c is set, and the temperature of {} is unknown. {}. Or drop the key",
        name, sensors.remedy(false));
  }
  if (!power.set_gpu_limits) return;
  const std::optional<PowerLimit> limit = sensors.power_limit(zone);
  const std::string refusal = sensors.set_power_limit(zone, limit ? limit->watts : 0);
  if (!refusal.empty()) {
    reject(
        "power.set_gpu_limits is set, and the driver refuses a limit for {}: {}. That takes root. "
        "Without the key, the budget is kept by pacing",
        name, refusal);
  }
}

}  // namespace

void check_power_settings(const PowerSection& power, const WorkerSetup& hardware) {
  if (!power.needs_watts() && power.max_temperature_c == 0 && !power.set_gpu_limits) return;
  if (power.set_gpu_limits && hardware.gpu_uuids.empty())
    reject("power.set_gpu_limits is set, and the workers use no GPU. Drop the key");
  SubprocessCall([&] {
    const std::unique_ptr<Sensors> sensors = hardware.open_sensors();
    const std::vector<Reading> readings = read_settled(*sensors);
    for (int device = 0; device < hardware.workers; ++device) {
      const size_t zone = hardware.zone_of(device);
      check_zone(power, *sensors, zone, readings.at(zone),
                 hardware.gpu_uuids.empty() ? "the processor" : hardware.device_name(device));
    }
    return Json();
  }).answer(60);
}

}  // namespace grappe
