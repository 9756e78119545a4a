// Reads GPUs' power, temperature, throttling, ECC errors and Xid events through NVML, which is
// loaded at run time.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/stopwatch.h"
#include "health/sensors/nvml.h"
#include "health/sensors/sensors.h"
#include "io/console.h"

namespace grappe {
namespace {

// The Xid errors that call for a reset or a repair. Most others are a program's own faults.
constexpr std::array<std::pair<nvml::Wide, std::string_view>, 9> kFatalXids = {{
    {48, "a double-bit ECC error"},
    {62, "a halted micro-controller"},
    {64, "memory that could not be remapped"},
    {74, "an NVLink error"},
    {79, "it has fallen off the bus"},
    {95, "an uncontained ECC error"},
    {119, "a timeout of its system processor"},
    {120, "an error of its system processor"},
    {140, "an ECC error that was not recovered"},
}};

// This Xid also reaches the healthy peers of a GPU that fails. A GPU whose own memory is at fault
// shows that in its count of ECC errors.
constexpr nvml::Wide kContainedXid = 94;

// The mask also has bits for being idle, and for clocks that were asked for.
Throttle throttle_in(nvml::Wide reasons) {
  if ((reasons & nvml::kHeatThrottles) != 0) return Throttle::heat;
  if ((reasons & nvml::kPowerThrottles) != 0) return Throttle::power;
  return (reasons & nvml::kHardwareThrottle) != 0 ? Throttle::hardware : Throttle::none;
}

class GpuSensors : public Sensors {
 public:
  explicit GpuSensors(std::span<const std::string> uuids) : gpus_(uuids.size()) {
    if (library_ == nullptr) {
      problem_ = ::dlerror();
      return;
    }
    if (const nvml::Result result = call("nvmlInit_v2"); result != nvml::kSuccess) {
      problem_ = text_of(result);
      library_ = nullptr;
      return;
    }
    call("nvmlEventSetCreate", &events_);
    for (size_t i = 0; i < uuids.size(); ++i) {
      const nvml::Result result =
          call("nvmlDeviceGetHandleByUUID", uuids[i].c_str(), &gpus_[i].handle);
      if (result != nvml::kSuccess) {
        gpus_[i].handle = nullptr;
        problem_ = fmt::format("{}: {}", uuids[i], text_of(result));
      } else if (events_ != nullptr) {
        call("nvmlDeviceRegisterEvents", gpus_[i].handle, nvml::kXidEvent, events_);
      }
    }
  }

  ~GpuSensors() override {
    if (events_ != nullptr) call("nvmlEventSetFree", events_);
    call("nvmlShutdown");
  }

  std::vector<Reading> read() override {
    std::vector<Reading> readings;
    readings.reserve(gpus_.size());
    for (Gpu& gpu : gpus_) readings.push_back(read_one(gpu));
    // The loop is bounded, since a failing GPU can raise events without end.
    nvml::Event event{};
    for (int left = 100; left > 0 && events_ != nullptr &&
                         call("nvmlEventSetWait_v2", events_, &event, 0U) == nvml::kSuccess;
         --left) {
      const auto gpu = std::ranges::find(gpus_, event.device, &Gpu::handle);
      if (gpu == gpus_.end() || event.type != nvml::kXidEvent) continue;
      Reading& reading = readings[gpu - gpus_.begin()];
      if (event.data == kContainedXid) reading.contained_fault = "Xid 94: a contained error";
      for (const auto& [xid, meaning] : kFatalXids) {
        if (event.data == xid) reading.fault = fmt::format("Xid {}: {}", xid, meaning);
      }
    }
    return readings;
  }

  std::string remedy(bool /*for_power*/) const override {
    if (problem_.empty()) return "The driver has no such reading of this GPU";
    return fmt::format(
        "NVML does not answer ({}). Install the driver's libnvidia-ml; in a container, add "
        "`utility` to NVIDIA_DRIVER_CAPABILITIES",
        problem_);
  }

  std::optional<PowerLimit> power_limit(size_t zone) override {
    nvml::Handle gpu = gpus_.at(zone).handle;
    const auto now = get<unsigned>("nvmlDeviceGetPowerManagementLimit", gpu);
    unsigned least = 0;
    const auto most = get<unsigned>("nvmlDeviceGetPowerManagementLimitConstraints", gpu, &least);
    if (!now || !most) return std::nullopt;
    return PowerLimit{*now * 1e-3, least * 1e-3};
  }

  std::string set_power_limit(size_t zone, double watts) override {
    const nvml::Result result = call("nvmlDeviceSetPowerManagementLimit", gpus_.at(zone).handle,
                                     static_cast<unsigned>(std::lround(watts * 1e3)));
    return result == nvml::kSuccess ? "" : text_of(result);
  }

 private:
  struct Gpu {
    nvml::Handle handle = nullptr;
    EnergyMeter meter;
    std::optional<int64_t> ecc_errors;
  };

  // The arguments must have exactly the types of the function's parameters.
  template <class... Arguments>
  nvml::Result call(const char* name, Arguments... arguments) const {
    void* function = library_ != nullptr ? ::dlsym(library_, name) : nullptr;
    if (function == nullptr) return nvml::kFunctionNotFound;
    return reinterpret_cast<nvml::Result (*)(Arguments...)>(function)(arguments...);
  }

  template <class Value, class... Arguments>
  std::optional<Value> get(const char* name, nvml::Handle gpu, Arguments... arguments) const {
    Value value{};
    if (gpu == nullptr || call(name, gpu, arguments..., &value) != nvml::kSuccess)
      return std::nullopt;
    return value;
  }

  std::string text_of(nvml::Result result) const {
    void* function = library_ != nullptr ? ::dlsym(library_, "nvmlErrorString") : nullptr;
    if (function == nullptr) return fmt::format("NVML's error {}", result);
    return reinterpret_cast<const char* (*)(nvml::Result)>(function)(result);
  }

  Reading read_one(Gpu& gpu) const {
    Reading reading;
    if (gpu.handle == nullptr) return reading;
    unsigned milliwatts = 0;
    const nvml::Result result = call("nvmlDeviceGetPowerUsage", gpu.handle, &milliwatts);
    if (result == nvml::kGpuIsLost) return {.fault = "the driver has lost it"};
    // The energy counter is preferred, since on most GPUs the power reading is a mean over the last
    // second.
    const auto millijoules = get<nvml::Wide>("nvmlDeviceGetTotalEnergyConsumption", gpu.handle);
    reading.watts = gpu.meter.watts(
        millijoules ? std::optional(static_cast<double>(*millijoules) * 1e-3) : std::nullopt,
        age_.seconds());
    if (!reading.watts && result == nvml::kSuccess) reading.watts = milliwatts * 1e-3;
    reading.celsius = get<unsigned>("nvmlDeviceGetTemperature", gpu.handle, nvml::kDieTemperature);
    if (const auto reasons = get<nvml::Wide>("nvmlDeviceGetCurrentClocksEventReasons", gpu.handle))
      reading.throttle = throttle_in(*reasons);
    reading.ecc_errors = get<nvml::Wide>("nvmlDeviceGetTotalEccErrors", gpu.handle,
                                         nvml::kUncorrectedErrors, nvml::kSinceDriverLoad);
    if (gpu.ecc_errors && reading.ecc_errors > gpu.ecc_errors)
      reading.fault = "an uncorrectable ECC error";
    if (reading.ecc_errors) gpu.ecc_errors = reading.ecc_errors;
    return reading;
  }

  void* library_ = ::dlopen("libnvidia-ml.so.1", RTLD_NOW);  // stays open for the process's life
  std::string problem_;
  nvml::Handle events_ = nullptr;
  std::vector<Gpu> gpus_;
  Stopwatch age_;
};

}  // namespace

std::unique_ptr<Sensors> open_gpu_sensors(std::span<const std::string> uuids) {
  return std::make_unique<GpuSensors>(uuids);
}

}  // namespace grappe
