// An event is a count of a stream's work items, and a wait blocks until that many have finished.
#include "backend/host_stream.h"

namespace grappe {

void InlineStream::record(Event& event) { dynamic_cast<HostEvent&>(event).stream = nullptr; }

void InlineStream::wait(const Event& event) {
  const auto& point = dynamic_cast<const HostEvent&>(event);
  if (point.stream != nullptr) point.stream->block_until(point.position);
}

ThreadStream::ThreadStream() : thread_([this](const std::stop_token& stop) { serve(stop); }) {}

void ThreadStream::submit(std::function<void()> work) {
  {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(work));
    ++submitted_;
  }
  changed_.notify_all();
}

void ThreadStream::record(Event& event) {
  auto& point = dynamic_cast<HostEvent&>(event);
  const std::scoped_lock lock(mutex_);
  point.stream = this;
  point.position = submitted_;
}

void ThreadStream::wait(const Event& event) {
  const auto& point = dynamic_cast<const HostEvent&>(event);
  if (point.stream == nullptr) return;
  submit([stream = point.stream, position = point.position] { stream->block_until(position); });
}

void ThreadStream::block_until(uint64_t position) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return failure_ || finished_ >= position; });
  if (failure_) std::rethrow_exception(failure_);
}

void ThreadStream::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!failure_) {
    const bool has_work = changed_.wait(lock, stop, [&] { return !queue_.empty(); });
    if (!has_work || stop.stop_requested()) return;
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    ++finished_;
    changed_.notify_all();
  }
}

}  // namespace grappe
