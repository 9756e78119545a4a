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
  void upload(std::span<const std::byte> from, std::byte* to) override;
  void download(const std::byte* from, std::span<std::byte> to) override;
  void download_at_rest(const std::byte* from, std::span<std::byte> to) override;
  void mark_rest() override { compute_.record(rest_); }
  HostPin pin(std::span<std::byte> memory) override;
  void synchronize() override;

  std::string numerics() const override { return numerics_; }
  std::vector<SlowPath> refusals() const override { return fused_attention_.refusals(); }

  Stream& compute_stream() override { return compute_; }
  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<CudaStream>(wait_, true);
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CudaEvent>(); }
  std::unique_ptr<WorkClock> make_clock() override { return std::make_unique<CudaClock>(compute_); }
  std::unique_ptr<StreamClock> make_stream_clock() override {
    return std::make_unique<CudaStreamClock>();
  }

  void launch(const Launch& launch) override { dispatch(launch, false); }
  KernelRun prepare(std::vector<Launch> launches) override;

 private:
  // Host memory that the GPU can copy without the host's help.
  struct Pinned {
    static constexpr size_t kBytes = size_t{32} << 20;
    Pinned();
    std::byte* data() const { return static_cast<std::byte*>(memory.get()); }
    Owned<void*, cudaFreeHost> memory;
  };

  void dispatch(const Launch& launch, bool is_rehearsal);
  static void download_through(const Pinned& pinned, CudaStream& stream, const std::byte* from,
                               std::span<std::byte> to);
  bool is_pinned(std::span<const std::byte> memory) const;

  int index_;
  std::string numerics_;
  HostWait wait_;
  CudaStream compute_{wait_, false};
  CublasMatmul matmuls_;
  FusedAttention fused_attention_;

  Pinned uploads_;
  size_t uploads_in_flight_ = 0;  // bytes, all free again once the host has waited
  Pinned downloads_;

  std::mutex copy_mutex_;  // checkpoints are read from other threads
  // It watches no collective: the state must be read after they have failed too.
  CudaStream copy_{{std::make_shared<Watchlist>(), wait_.deadline}, false};
  CudaEvent rest_;
  Pinned copies_;
  std::map<const std::byte*, size_t, std::greater<>> pins_;  // sizes, by address
};

}  // namespace grappe::cuda
