// Lists the GPUs in a subprocess, so that this process can still fork workers that use CUDA.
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

// Works even if no driver is installed.
bool machine_has_nvidia_gpu() {
  std::error_code ignored;
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", ignored)) {
    std::string vendor;
    std::string pci_class;
    std::ifstream(device.path() / "vendor") >> vendor;
    if (vendor != "0x10de") continue;  // NVIDIA
    const bool has_class = static_cast<bool>(std::ifstream(device.path() / "class") >> pci_class);
    if (has_class && pci_class.starts_with("0x03")) return true;  // a display controller
  }
  return std::filesystem::exists("/dev/nvidiactl", ignored);
}

GpuInventory list_gpus_in_child(const GpuPlugin& plugin) {
  constexpr double kTimeoutSeconds = 300;
  try {
    SubprocessCall call([&] { return Json(plugin.list_gpus()); });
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
  return {list_gpus_in_child(*plugin), plugin};
}

}  // namespace

std::string WorkerSetup::device_name(int index) const {
  return fmt::format("{}{}", gpu_uuids.empty() ? "cpu" : "gpu", index);
}

std::unique_ptr<Sensors> WorkerSetup::open_sensors() const {
  return gpu_uuids.empty() ? open_processor_sensors(sysfs_root()) : open_gpu_sensors(gpu_uuids);
}

WorkerSetup choose_hardware(const RunSection& run, std::optional<int> workers) {
  if (run.device != DeviceKind::cpu) {
    const auto [gpus, plugin] = find_gpus();
    if (gpus.count > 0) {
      if (workers > gpus.count) {
        reject("{} need a GPU each, and {} visible. Use fewer, or set the device to \"cpu\"",
               count_of(*workers, "worker"),
               gpus.count == 1 ? "1 is" : fmt::format("{} are", gpus.count));
      }
      WorkerSetup hardware = plugin->make_hardware(gpus, workers.value_or(gpus.count));
      hardware.most_workers = gpus.count;
      hardware.gpu_uuids = gpus.uuids;
      hardware.resized = std::bind_front(plugin->make_hardware, gpus);
      return hardware;
    }
    if (run.device == DeviceKind::cuda)
      reject("the device is \"cuda\", but {}. Fix that, or set it to \"cpu\"", gpus.problem);
    if (machine_has_nvidia_gpu())
      note("warning: this machine has an NVIDIA GPU, but the CPU is used, since {}", gpus.problem);
  }
  const auto on_cpu = [threads = run.threads, cores = usable_cores()](int count) {
    return WorkerSetup{.workers = count,
                       .backend = make_cpu_backend(threads.value_or(std::max(1, cores / count))),
                       .make_transport = {}};
  };
  WorkerSetup hardware = on_cpu(workers.value_or(1));
  hardware.most_workers = kMaxLocalWorkers;
  hardware.resized = on_cpu;
  return hardware;
}

}  // namespace grappe
