// Runs I/O that a step need not wait for.
#pragma once

#include <chrono>
#include <functional>
#include <future>

namespace grappe {

// A bucket may take long to answer, so there the work has a thread, and is skipped while the last
// is still under way. On a file system it is done at once.
class SideTask {
 public:
  explicit SideTask(bool has_thread) : has_thread_(has_thread) {}

  bool is_busy() const {
    return last_.valid() && last_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  }

  void run(const std::function<void()>& work) {
    if (!has_thread_) return work();
    if (!is_busy()) last_ = std::async(std::launch::async, work);
  }

 private:
  bool has_thread_;
  std::future<void> last_;
};

}  // namespace grappe
