// A thread for work that may hang, such as I/O on a network mount.
#pragma once

#include <functional>
#include <future>
#include <thread>

namespace grappe {

// The destructor asks the thread to stop, and detaches it if it has not ended within two seconds.
// So `work` must own everything that it uses.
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
