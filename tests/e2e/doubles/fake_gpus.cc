// Stands in for libgrappe-cuda.so with fake GPUs that compute on the CPU. Grappe itself cannot
// inject faults, so these files in a fake GPU's folder do. Each holds a number:
//   wrong   flips that bit of the first element of each matmul's weight gradient
//   nan     once, makes that element NaN
//   flip    once, flips that bit of a weight as it is updated
//   slow    delays each weight-gradient matmul by that many microseconds
//   crash   ends the worker with that signal
// A worker writes its process id to `pid`.

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <thread>

#include "backend/cpu/cpu_backend.h"
#include "base/version.h"
#include "e2e/doubles/fake_state.h"
#include "runtime/gpu_plugin.h"

namespace grappe::test {
namespace {

class FakeGpu : public Device {
 public:
  FakeGpu(std::unique_ptr<Device> cpu, int index) : cpu_(std::move(cpu)), index_(index) {
    File(folder_ / "pid", File::Mode::replace).write(std::to_string(::getpid()));
  }

  DeviceMemory allocate(int64_t bytes) override { return cpu_->allocate(bytes); }
  void upload(std::span<const std::byte> from, std::byte* to) override { cpu_->upload(from, to); }
  void download(const std::byte* from, std::span<std::byte> to) override {
    cpu_->download(from, to);
  }
  void download_idle(const std::byte* from, std::span<std::byte> to) override {
    cpu_->download_idle(from, to);
  }
  void synchronize() override {}
  Stream& compute_stream() override { return cpu_->compute_stream(); }
  std::unique_ptr<Stream> make_stream() override { return cpu_->make_stream(); }
  std::unique_ptr<Event> make_event() override { return cpu_->make_event(); }

  void launch(const Launch& launch) override {
    cpu_->launch(launch);
    auto* first = launch.outputs[0].as<uint32_t>();
    if (launch.op.is<ops::AdamW>()) {
      if (const auto bit = fault("flip", true)) *first ^= 1U << *bit;
    }
    if (!launch.op.is<ops::LinearWeightGradient>()) return;
    if (const auto bit = fault("wrong")) *first ^= 1U << *bit;
    if (fault("nan", true)) *first = std::bit_cast<uint32_t>(NAN);
    if (const auto delay = fault("slow"))
      std::this_thread::sleep_for(std::chrono::microseconds(*delay));
    if (const auto signal = fault("crash")) (void)std::raise(static_cast<int>(*signal));
  }

 private:
  std::optional<int64_t> fault(const char* name, bool is_once = false) const {
    if (::access((folder_ / name).c_str(), F_OK) != 0) return std::nullopt;
    const std::optional<int64_t> number = fake_number(index_, name);
    if (is_once) std::filesystem::remove(folder_ / name);
    return number;
  }

  std::unique_ptr<Device> cpu_;
  int index_;
  Path folder_ = fake_folder(index_);
};

class FakeBackend : public Backend {
 public:
  DeviceTraits traits() const override {
    DeviceTraits traits = cpu_->traits();
    traits.description = "a fake GPU";
    traits.memory_bytes = 160'000'000;
    return traits;
  }
  int64_t workspace_bytes(const Launch& launch) const override {
    return cpu_->workspace_bytes(launch);
  }
  std::unique_ptr<Device> open(int index) const override {
    return std::make_unique<FakeGpu>(cpu_->open(0), index);
  }

 private:
  std::unique_ptr<Backend> cpu_ = make_cpu_backend(1);
};

GpuInventory list_fake_gpus() {
  GpuInventory gpus;
  for (; std::filesystem::exists(fake_folder(gpus.count)); ++gpus.count)
    gpus.uuids.push_back("GPU-fake-" + std::to_string(gpus.count));
  return gpus;
}

WorkerSetup fake_hardware(const GpuInventory& /*gpus*/, int workers) {
  return {workers, std::make_unique<FakeBackend>(), {}};
}

}  // namespace
}  // namespace grappe::test

extern "C" const grappe::GpuPlugin grappe_gpu_plugin = {
    grappe::build_description, grappe::test::list_fake_gpus, grappe::test::fake_hardware};
