// One machine's part of the rendezvous store: the keys that its own workers have put, and those of
// other machines that they have asked for.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

namespace grappe {

// Thread-safe. It holds only the newest generation's keys, and throws for an earlier generation.
class RendezvousStore {
 public:
  using Fetch = std::function<std::optional<std::string>()>;

  void put(int64_t generation, const std::string& key, const std::string& value);
  // Waits for half a second at most. For a key of another machine, only one caller at a time runs
  // `fetch`.
  std::optional<std::string> get(int64_t generation, const std::string& key, const Fetch& fetch);
  // Ends the waits.
  void close();

 private:
  struct Entry {
    std::optional<std::string> value;
    bool is_being_fetched = false;
    std::condition_variable changed;
  };

  // The caller of these two must hold the mutex.
  void enter(int64_t generation);
  std::shared_ptr<Entry> entry_of(int64_t generation, const std::string& key);

  std::mutex mutex_;
  int64_t generation_ = 0;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
};

}  // namespace grappe
