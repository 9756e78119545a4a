#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "cluster/coordinator/membership.h"
#include "io/file.h"

namespace grappe {

// The copies of state that an agent holds: its workers', and some of another machine's. Any thread
// may call.
class SnapshotStore {
 public:
  void add(const SnapshotPartId& name, File copy);
  // Waits a moment, since a worker may tell a peer of a copy before its agent has taken it. Null
  // where there is none.
  std::shared_ptr<const File> find(const SnapshotPartId& name);
  std::vector<HeldSnapshot> list();
  void forget_if(const std::function<bool(const SnapshotId&)>& is_obsolete);

  // Its agent is writing a checkpoint by itself, and others should stay and leave that to it.
  bool is_saving() const { return is_saving_; }
  void set_saving(bool is_saving) { is_saving_ = is_saving; }

 private:
  std::atomic<bool> is_saving_ = false;
  std::mutex mutex_;
  std::condition_variable added_;
  std::map<SnapshotPartId, std::shared_ptr<const File>> copies_;
};

// As one word of a URL or a message.
std::string to_word(const SnapshotPartId& name);
std::optional<SnapshotPartId> parse_snapshot_part_id(const std::string& word);

}  // namespace grappe
