// One GPU as a Device: its memory, its compute stream, and copies to and from the host.
#pragma once

#include <map>
#include <mutex>

#include "backend/cuda/cublas_matmul.h"
#include "backend/cuda/cuda_stream.h"
#include "backend/cuda/fused_attention.h"

namespace grappe::cuda {

// The GPU must be the calling thread's current one.
class CudaDevice : public Device {
 public:
  CudaDevice(int index, const GpuKind& kind, std::string numerics, HostWait wait);

  DeviceMemory allocate(int64_t bytes) override;
  DeviceMemory allocate_on_host(int64_t bytes) override;
  void copy(const Launch& launch, Stream& stream) override;
  void upload(std::span<const std::byte> from, std::byte* to) override;
  void download(const std::byte* from, std::span<std::byte> to) override;
  void download_idle(const std::byte* from, std::span<std::byte> to) override;
  void mark_idle() override { compute_.record(idle_); }
  void await_idle() override;
  HostPin pin(std::span<std::byte> memory) override;
  void synchronize() override;

  std::string numerics() const override { return numerics_; }
  std::vector<SlowPath> refusals() const override { return fused_attention_.refusals(); }

  Stream& compute_stream() override { return compute_; }
  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<CudaStream>(wait_, /*is_high_priority=*/true);
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CudaEvent>(); }
  std::unique_ptr<WorkClock> make_clock() override { return std::make_unique<CudaClock>(compute_); }
  std::unique_ptr<StreamClock> make_stream_clock() override {
    return std::make_unique<CudaStreamClock>();
  }

  void launch(const Launch& launch) override { dispatch(launch, /*is_dry_run=*/false); }
  KernelRun prepare(std::vector<Launch> launches) override;

 private:
  // A staging buffer in pinned host memory, which the GPU can copy asynchronously.
  struct Pinned {
    static constexpr size_t kBytes = size_t{32} << 20;
    Pinned();
    std::byte* data() const { return static_cast<std::byte*>(memory.get()); }
    Owned<void*, cudaFreeHost> memory;
  };

  void dispatch(const Launch& launch, bool is_dry_run);
  static void download_through(const Pinned& pinned, CudaStream& stream, const std::byte* from,
                               std::span<std::byte> to);
  bool is_pinned(std::span<const std::byte> memory) const;

  int index_;
  GpuKind kind_;
  std::string numerics_;
  HostWait wait_;
  CudaStream compute_{wait_, /*is_high_priority=*/false};
  CublasMatmul matmuls_;
  FusedAttention fused_attention_;

  Pinned uploads_;
  size_t uploads_in_flight_ = 0;  // staged bytes; all are free once the host has synchronized
  Pinned downloads_;

  std::mutex copy_mutex_;  // checkpoints are read from other threads
  // Its watchlist is empty, since the state must stay readable after a collective has failed.
  CudaStream copy_{{std::make_shared<Watchlist>(), wait_.deadline}, /*is_high_priority=*/false};
  CudaEvent idle_;  // recorded by mark_idle(); download_idle() waits for it
  Pinned copies_;
  std::map<const std::byte*, size_t, std::greater<>> pins_;  // sizes, by address
};

}  // namespace grappe::cuda
