// Holds an agent's in-memory snapshots of the training state: its own workers', and some of another
// machine's.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "cluster/coordinator/membership.h"
#include "io/file.h"

namespace grappe {

// Thread-safe. A snapshot whose memory has been reused, as its seal shows, no longer counts.
class SnapshotStore {
 public:
  void add(const SnapshotPartId& name, std::shared_ptr<const File> snapshot);
  // If it `waits`, then for a moment, since a worker may tell a peer about a snapshot before its
  // agent has received it. Returns null if there is none.
  std::shared_ptr<const File> find(const SnapshotPartId& name, bool waits = true);
  std::vector<HeldSnapshot> list();
  // The snapshots that this memory holds, for that part.
  std::vector<SnapshotId> ids_of(const File& memory, int part);
  void forget_if(const std::function<bool(const SnapshotId&)>& is_obsolete);

  // Whether this agent is writing an emergency checkpoint. Other agents should then stay, and not
  // write one themselves.
  bool is_saving() const { return is_saving_; }
  void set_saving(bool is_saving) { is_saving_ = is_saving; }

 private:
  std::atomic<bool> is_saving_ = false;
  std::mutex mutex_;
  std::condition_variable added_;
  std::map<SnapshotPartId, std::shared_ptr<const File>> snapshots_;
};

// Moves a descriptor that stays open for long out of the first 1,024, since the HTTP server can use
// only those.
std::shared_ptr<const File> held_for_long(File file);

// Formats the id as one word, for a URL or a message.
std::string to_word(const SnapshotPartId& name);
std::optional<SnapshotPartId> parse_snapshot_part_id(const std::string& word);

}  // namespace grappe
