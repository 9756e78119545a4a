#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "base/file.h"
#include "cluster/agent/membership.h"

namespace grappe {

// The copies of state that an agent holds: its workers', and some of another machine's. Any thread
// may call.
class Vault {
 public:
  void add(const CopyName& name, File copy);
  // Waits a moment, since a worker may tell a peer of a copy before its agent has taken it. Null
  // where there is none.
  std::shared_ptr<const File> find(const CopyName& name);
  std::vector<HeldCopy> list();
  void forget_if(const std::function<bool(const CopySet&)>& is_obsolete);

  // Its agent is writing a checkpoint by itself, and others should stay and leave that to it.
  bool is_saving() const { return is_saving_; }
  void set_saving(bool is_saving) { is_saving_ = is_saving; }

 private:
  std::atomic<bool> is_saving_ = false;
  std::mutex mutex_;
  std::condition_variable added_;
  std::map<CopyName, std::shared_ptr<const File>> copies_;
};

// As one word of a URL or a message.
std::string to_word(const CopyName& name);
std::optional<CopyName> parse_copy_name(const std::string& word);

}  // namespace grappe
