#pragma once

#include <functional>
#include <future>
#include <thread>

namespace grappe {

// For work on a mount, which may hang. A thread that does not end when it is asked to is left
// behind, so `work` must own all that it uses.
class BackgroundThread {
 public:
  explicit BackgroundThread(std::function<void(std::stop_token)> work) {
    std::packaged_task<void(std::stop_token)> task(std::move(work));
    ended_ = task.get_future();
    thread_ = std::jthread(std::move(task));
  }
  BackgroundThread(const BackgroundThread&) = delete;
  BackgroundThread& operator=(const BackgroundThread&) = delete;

  ~BackgroundThread() {
    thread_.request_stop();
    if (ended_.wait_for(std::chrono::seconds(2)) != std::future_status::ready) thread_.detach();
  }

 private:
  std::future<void> ended_;
  std::jthread thread_;
};

}  // namespace grappe
