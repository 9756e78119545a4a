// Snapshots are shared pointers, so one that is being served outlives its removal from the store.
#include "cluster/snapshots/snapshot_store.h"

#include <fcntl.h>
#include <sys/select.h>
#include <sstream>
#include "checkpoint/snapshot_seal.h"
#include "io/shared_memory.h"

namespace grappe {

void SnapshotStore::add(const SnapshotPartId& name, std::shared_ptr<const File> snapshot) {
  const std::scoped_lock lock(mutex_);
  snapshots_[name] = std::move(snapshot);
  added_.notify_all();
}

std::shared_ptr<const File> SnapshotStore::find(const SnapshotPartId& name, bool waits) {
  std::unique_lock lock(mutex_);
  const bool is_held = added_.wait_for(lock, std::chrono::seconds(waits ? 1 : 0),
                                       [&] { return snapshots_.contains(name); });
  return is_held && sealed_step(*snapshots_.at(name)) == name.set.step ? snapshots_.at(name)
                                                                       : nullptr;
}

std::vector<HeldSnapshot> SnapshotStore::list() {
  const std::scoped_lock lock(mutex_);
  std::vector<HeldSnapshot> held;
  held.reserve(snapshots_.size());
  for (const auto& [name, snapshot] : snapshots_) {
    if (sealed_step(*snapshot) == name.set.step) held.push_back({name, snapshot->size()});
  }
  return held;
}

std::vector<SnapshotId> SnapshotStore::ids_of(const File& memory, int part) {
  const std::scoped_lock lock(mutex_);
  std::vector<SnapshotId> ids;
  for (const auto& [name, snapshot] : snapshots_) {
    if (name.part == part && is_same_file(*snapshot, memory) &&
        sealed_step(memory) == name.set.step)
      ids.push_back(name.set);
  }
  return ids;
}

std::shared_ptr<const File> held_for_long(File file) {
  File moved(file.path(), ::fcntl(file.descriptor(), F_DUPFD_CLOEXEC, FD_SETSIZE));
  return std::make_shared<const File>(std::move(moved.descriptor() < 0 ? file : moved));
}

void SnapshotStore::forget_if(const std::function<bool(const SnapshotId&)>& is_obsolete) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(snapshots_, [&](const auto& entry) { return is_obsolete(entry.first.set); });
}

std::string to_word(const SnapshotPartId& name) {
  const SnapshotId& set = name.set;
  return fmt::format("{}.{}.{:d}.{}.{:d}.{}", set.generation, set.step, set.is_just_in_time,
                     set.parts, set.is_verified, name.part);
}

std::optional<SnapshotPartId> parse_snapshot_part_id(const std::string& word) {
  SnapshotPartId name;
  SnapshotId& set = name.set;
  char dot = 0;
  std::istringstream(word) >> set.generation >> dot >> set.step >> dot >> set.is_just_in_time >>
      dot >> set.parts >> dot >> set.is_verified >> dot >> name.part;
  return to_word(name) == word ? std::optional(name) : std::nullopt;
}

}  // namespace grappe
