// CUDA streams, events and timers. The host waits for them by polling, so every wait has a
// deadline.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <list>

#include "backend/cuda/check.h"
#include "backend/device.h"

namespace grappe::cuda {

// Callbacks that the host runs while it waits. They throw if a collective has failed, which turns a
// hang into an error.
using Watchlist = std::list<std::function<void()>>;

// How the host waits for the GPU. It polls, since the driver's blocking calls have no timeout.
struct HostWait {
  std::shared_ptr<Watchlist> watchlist;
  std::chrono::milliseconds deadline;

  // Polls `query` until the work is done. The watchlist runs once the wait has lasted `grace`.
  void until(const std::function<cudaError_t()>& query, std::chrono::milliseconds grace = {}) const;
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
  // The thread blocks of a high-priority stream are scheduled first, so that a collective need not
  // wait for a long matmul.
  CudaStream(HostWait wait, bool is_high_priority);

  // Returns the handle for a call that queues up to `launches` launches. It first waits for room in
  // the driver's queue: that holds about a thousand, and a launch into a full one blocks
  // uninterruptibly.
  cudaStream_t admit(int launches = 1);
  void record(Event& event) override;
  void wait(const Event& event) override;
  // Blocks the host until all queued work is done.
  void finish();
  // Captures what `queue_work` queues as a CUDA graph, without running it.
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

// Records a timed event before and after each run, and reuses the events once it has read them.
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
