// Bounds the launches in flight with a ring of events, and polls for all waits.
#include "backend/cuda/cuda_stream.h"

#include <thread>

namespace grappe::cuda {

void HostWait::until(const std::function<cudaError_t()>& query,
                     std::chrono::milliseconds grace) const {
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    const cudaError_t state = query();
    const auto waited = std::chrono::steady_clock::now() - start;
    // Runs even if the work is done: a failed collective may have left garbage in its buffers.
    if (waited >= grace) {
      for (const auto& watch : *watchlist) watch();
    }
    if (state != cudaErrorNotReady) return check(state, "run its queued work");
    if (waited > deadline) throw PeerError("the GPU's work, or a collective, missed its deadline");
    if (waited > std::chrono::milliseconds(5))
      std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

CudaEvent::CudaEvent(bool is_timed) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, is_timed ? cudaEventDefault : cudaEventDisableTiming),
        "create an event");
  event_.reset(event);
}

CudaStream::CudaStream(HostWait wait, bool is_high_priority) : wait_(std::move(wait)) {
  cudaStream_t stream = nullptr;
  // A lower number is a higher priority, and the runtime clamps it to the device's range.
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, is_high_priority ? -1 : 0),
        "create a stream");
  stream_.reset(stream);
}

cudaStream_t CudaStream::admit(int launches) {
  if (is_capturing_) return stream_.get();
  unmarked_launches_ += launches;
  if (unmarked_launches_ < kLaunchesPerMarker) return stream_.get();
  unmarked_launches_ = 0;
  cudaEvent_t marker = markers_.at(markers_recorded_ % markers_.size()).handle();
  // With a grace period, a peer's failure interrupts an optimizer step only if the step is really
  // stuck behind it.
  if (markers_recorded_++ >= markers_.size())
    wait_.until([&] { return cudaEventQuery(marker); }, std::chrono::seconds(1));
  check(cudaEventRecord(marker, stream_.get()), "record an event");
  return stream_.get();
}

void CudaStream::record(Event& event) {
  check(cudaEventRecord(dynamic_cast<CudaEvent&>(event).handle(), admit()), "record an event");
}

void CudaStream::wait(const Event& event) {
  check(cudaStreamWaitEvent(admit(), dynamic_cast<const CudaEvent&>(event).handle(), 0),
        "wait for an event");
}

void CudaStream::finish() {
  wait_.until([&] { return cudaStreamQuery(stream_.get()); });
  markers_recorded_ = 0;
  unmarked_launches_ = 0;
}

Owned<cudaGraph_t, cudaGraphDestroy> CudaStream::capture(const std::function<void()>& queue_work) {
  // Thread-local, so that a checkpoint's copies may go on meanwhile.
  check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal), "begin a graph");
  is_capturing_ = true;
  std::exception_ptr failure;
  try {
    queue_work();
  } catch (...) {
    failure = std::current_exception();  // the capture must end, or the stream is unusable
  }
  is_capturing_ = false;
  cudaGraph_t graph = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream_.get(), &graph);
  Owned<cudaGraph_t, cudaGraphDestroy> owner(graph);
  if (failure) std::rethrow_exception(failure);
  check(ended, "end a graph");
  return owner;
}

void CudaClock::mark() {
  if (free_.empty()) free_.emplace_back(true);
  unread_.splice(unread_.end(), free_, free_.begin());
  stream_.record(unread_.back());
}

void CudaClock::time(const KernelRun& kernels) {
  mark();
  kernels();
  mark();
}

double CudaClock::seconds() {
  while (unread_.size() >= 2) {
    const auto end = std::next(unread_.begin());
    if (cudaEventQuery(end->handle()) != cudaSuccess) break;  // an error shows in the next wait
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, unread_.front().handle(), end->handle()),
          "time its work");
    seconds_ += milliseconds * 1e-3;
    free_.splice(free_.end(), unread_, unread_.begin(), std::next(end));
  }
  return seconds_;
}

std::vector<double> CudaStreamClock::seconds() const {
  std::vector<double> since_first;
  for (const CudaEvent& mark : marks_) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, marks_.front().handle(), mark.handle()),
          "time its work");
    since_first.push_back(milliseconds * 1e-3);
  }
  return since_first;
}

}  // namespace grappe::cuda
