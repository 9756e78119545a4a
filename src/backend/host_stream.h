// Streams and events whose work is host code, for the CPU back end and for its collectives.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "backend/device.h"

namespace grappe {

class HostStream : public Stream {
 public:
  virtual void submit(std::function<void()> work) = 0;
};

class ThreadStream;

struct HostEvent : Event {
  ThreadStream* stream = nullptr;  // null where the work was already done
  uint64_t position = 0;           // how many of the stream's work items precede the event
};

// Does its work at once, on the calling thread.
class InlineStream : public HostStream {
 public:
  void submit(std::function<void()> work) override { work(); }
  void record(Event& event) override;
  void wait(const Event& event) override;
};

// Does its work on a thread of its own. After a failure it does no more, and every wait on it
// throws that failure.
class ThreadStream : public HostStream {
 public:
  ThreadStream();

  void submit(std::function<void()> work) override;
  void record(Event& event) override;
  void wait(const Event& event) override;
  void block_until(uint64_t position);

 private:
  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> queue_;
  uint64_t submitted_ = 0;
  uint64_t finished_ = 0;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace grappe
