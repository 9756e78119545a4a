// A CPU device maps its memory with mmap, and runs each kernel before launch() returns.
#include "backend/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <cstring>

#include "backend/cpu/kernel_table.h"
#include "backend/host_stream.h"
#include "base/error.h"
#include "base/text.h"

namespace grappe {
namespace {

class CpuDevice : public Device {
 public:
  CpuDevice(int threads, cpu::Bf16Instructions bf16) : team_(threads), bf16_(bf16) {}

  DeviceMemory allocate(int64_t bytes) override {
    const size_t size = std::max<int64_t>(bytes, 1);
    void* address =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) fail("out of memory: the system refused {}", format_bytes(bytes));
    ::madvise(address, size, MADV_HUGEPAGE);
    return {static_cast<std::byte*>(address),
            [size](std::byte* memory) { ::munmap(memory, size); }};
  }

  void upload(std::span<const std::byte> from, std::byte* to) override {
    std::ranges::copy(from, to);
  }
  void download(const std::byte* from, std::span<std::byte> to) override {
    download_idle(from, to);
  }
  void download_idle(const std::byte* from, std::span<std::byte> to) override {
    std::copy_n(from, to.size(), to.data());
  }
  void synchronize() override {}

  Stream& compute_stream() override { return compute_; }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<ThreadStream>(); }
  std::unique_ptr<Event> make_event() override { return std::make_unique<HostEvent>(); }

  void launch(const Launch& launch) override { cpu::find_kernel(launch, bf16_).run(launch, team_); }

 private:
  cpu::ThreadTeam team_;
  cpu::Bf16Instructions bf16_;
  InlineStream compute_;
};

class CpuBackend : public Backend {
 public:
  CpuBackend(int threads, cpu::Bf16Instructions bf16) : threads_(threads), bf16_(bf16) {}

  DeviceTraits traits() const override {
    return {
        .model = fmt::format("CPU with {}", instructions()),
        .description = fmt::format("CPU ({}, {})", instructions(), count_of(threads_, "thread")),
        .threads = threads_,
        .overhead_bytes = 13'000'000 + int64_t{2'000'000} * threads_,
        .group_bytes = 2 << 20,
        .link_bytes = 2 << 20,
        .host_group_bytes = 2 << 20,
        .reserved_bytes = 40'000'000 + int64_t{20'000'000} * threads_,
        .preferred_type = bf16_ == cpu::Bf16Instructions::none ? DType::f32 : DType::bf16,
        .micro_batch_tokens = 2048,
        .head_rows = 512,
        .recomputes_elementwise = true};
  }

  int64_t workspace_bytes(const Launch& launch) const override {
    const auto bytes_for = cpu::find_kernel(launch, bf16_).workspace_bytes;
    return bytes_for == nullptr ? 0 : bytes_for(launch, threads_);
  }

  std::unique_ptr<Device> open(int /*index*/) const override {
    return std::make_unique<CpuDevice>(threads_, bf16_);
  }

  // Measures one thread and scales up, since other workers on the machine disturb that the least.
  double measure_peak_flops(DType type) const override {
    return threads_ * cpu::peak_flops(cpu::ThreadTeam(1), 50'000,
                                      type == DType::bf16 ? bf16_ : cpu::Bf16Instructions::none);
  }

 private:
  std::string instructions() const {
    if (bf16_ == cpu::Bf16Instructions::none) return cpu::instruction_set();
    return fmt::format("{} and {}", cpu::instruction_set(),
                       bf16_ == cpu::Bf16Instructions::amx ? "AMX" : "BF16");
  }

  int threads_;
  cpu::Bf16Instructions bf16_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(int threads, cpu::Bf16Instructions bf16) {
  return std::make_unique<CpuBackend>(threads, bf16);
}

}  // namespace grappe
