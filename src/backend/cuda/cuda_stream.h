#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <list>

#include "backend/cuda/check.h"
#include "backend/device.h"

namespace grappe::cuda {

// Checks that a waiting host runs, so that a failed collective is an error and not a hang. They
// throw.
using Watchlist = std::list<std::function<void()>>;

// How the host waits for the GPU. It polls: no call that blocks in the driver keeps a deadline.
struct HostWait {
  std::shared_ptr<Watchlist> watchlist;
  std::chrono::milliseconds deadline;

  // The watchlist runs once the wait has lasted `unwatched`.
  void until(const std::function<cudaError_t()>& query,
             std::chrono::milliseconds unwatched = {}) const;
};

class CudaEvent : public Event {
 public:
  explicit CudaEvent(bool is_timed = false);
  cudaEvent_t handle() const { return event_.get(); }

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

// For one thread at a time.
class CudaStream : public Stream {
 public:
  // The blocks of an urgent stream go first, so a collective need not wait for a long product.
  CudaStream(HostWait wait, bool is_urgent);

  // The handle, for a call that queues up to so many launches. The driver's queue holds about a
  // thousand, and past that a launch blocks where nothing can interrupt it. So this waits first.
  cudaStream_t admit(int launches = 1);
  void record(Event& event) override;
  void wait(const Event& event) override;
  // Blocks the host until all is done.
  void finish();
  // What `queue_work` queues becomes a CUDA graph, and is not run.
  Owned<cudaGraph_t, cudaGraphDestroy> capture(const std::function<void()>& queue_work);

 private:
  static constexpr int kLaunchesPerMarker = 96;

  HostWait wait_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::array<CudaEvent, 8> markers_;  // a ring; the oldest must be reached before it is used again
  size_t markers_recorded_ = 0;       // since the stream was last seen empty
  int unmarked_launches_ = 0;
  bool is_capturing_ = false;
};

// Puts each run between two timed events, which are used again once they are read.
class CudaClock : public WorkClock {
 public:
  explicit CudaClock(CudaStream& stream) : stream_(stream) {}

  void time(const KernelRun& kernels) override;
  double seconds() override;

 private:
  void mark();

  CudaStream& stream_;
  std::list<CudaEvent> unread_;
  std::list<CudaEvent> free_;
  double seconds_ = 0;
};

class CudaStreamClock : public StreamClock {
 public:
  void mark(Stream& stream) override { stream.record(marks_.emplace_back(true)); }
  std::vector<double> seconds() const override;

 private:
  std::list<CudaEvent> marks_;
};

}  // namespace grappe::cuda
