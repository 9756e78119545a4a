#include "runtime/hardware.h"

#include <dlfcn.h>

#include <fstream>

#include "backend/cpu/cpu_backend.h"
#include "base/json.h"
#include "base/text.h"
#include "health/sensors/sensors.h"
#include "io/console.h"
#include "io/plugin.h"
#include "io/system.h"
#include "runtime/gpu_plugin.h"
#include "runtime/subprocess_call.h"

namespace grappe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuKind, sm_version, multiprocessors, memory_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuInventory, count, model, free_bytes, problem, uuids, kinds,
                                   libraries)

namespace {

// With or without a driver.
bool machine_has_nvidia_gpu() {
  std::error_code absent;
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", absent)) {
    std::string vendor;
    std::string kind;
    std::ifstream(device.path() / "vendor") >> vendor;
    if (vendor == "0x10de" && std::ifstream(device.path() / "class") >> kind &&
        kind.starts_with("0x03"))
      return true;
  }
  return std::filesystem::exists("/dev/nvidiactl", absent);
}

GpuInventory take_inventory_in_child(const GpuPlugin& plugin) {
  constexpr double kTimeoutSeconds = 300;
  try {
    SubprocessCall call([&] { return Json(plugin.take_inventory()); });
    return call.answer(kTimeoutSeconds).get<GpuInventory>();
  } catch (const std::exception& error) {
    return {.problem = fmt::format("the NVIDIA driver does not list its GPUs: {}", error.what())};
  }
}

struct FoundGpus {
  GpuInventory gpus;
  const GpuPlugin* plugin = nullptr;
};

// The libraries stay open for the life of the process.
FoundGpus find_gpus() {
  if (::dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    return {{.problem = fmt::format("the NVIDIA driver does not load ({})", ::dlerror())}};
  }
  const Path path = program_folder() / kGpuPluginFile;
  if (!std::filesystem::exists(path)) {
    return {
        {.problem = fmt::format("there is no {}; build Grappe where the CUDA toolkit is installed",
                                path.string())}};
  }
  const GpuPlugin* plugin = nullptr;
  try {
    plugin = &load_plugin<GpuPlugin>(path, kGpuPluginSymbol);
  } catch (const InputError& error) {
    return {{.problem = error.what()}};
  }
  return {take_inventory_in_child(*plugin), plugin};
}

}  // namespace

std::string Hardware::device_name(int index) const {
  return fmt::format("{}{}", gpu_uuids.empty() ? "cpu" : "gpu", index);
}

std::unique_ptr<Sensors> Hardware::open_sensors() const {
  return gpu_uuids.empty() ? open_processor_sensors(sysfs_root()) : open_gpu_sensors(gpu_uuids);
}

Hardware choose_hardware(const RunSection& run, std::optional<int> workers) {
  if (run.device != DeviceKind::cpu) {
    const auto [gpus, plugin] = find_gpus();
    if (gpus.count > 0) {
      if (workers > gpus.count) {
        reject("{} need a GPU each, and {} visible. Use fewer, or set the device to \"cpu\"",
               count_of(*workers, "worker"),
               gpus.count == 1 ? "1 is" : fmt::format("{} are", gpus.count));
      }
      Hardware hardware = plugin->make_hardware(gpus, workers.value_or(gpus.count));
      hardware.most_workers = gpus.count;
      hardware.gpu_uuids = gpus.uuids;
      hardware.resized = std::bind_front(plugin->make_hardware, gpus);
      return hardware;
    }
    if (run.device == DeviceKind::cuda)
      reject("the device is \"cuda\", but {}. Mend that, or set it to \"cpu\"", gpus.problem);
    if (machine_has_nvidia_gpu())
      note("warning: this machine has an NVIDIA GPU, but the CPU is used, since {}", gpus.problem);
  }
  const auto on_cpu = [threads = run.threads, cores = usable_cores()](int count) {
    return Hardware{count, make_cpu_backend(threads.value_or(std::max(1, cores / count))), {}};
  };
  Hardware hardware = on_cpu(workers.value_or(1));
  hardware.most_workers = kMaxLocalWorkers;
  hardware.resized = on_cpu;
  return hardware;
}

}  // namespace grappe
