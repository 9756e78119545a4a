// Snapshots are shared pointers, so one that is being served outlives its removal from the store.
#include "cluster/snapshots/snapshot_store.h"

#include <sstream>

namespace grappe {

void SnapshotStore::add(const SnapshotPartId& name, File snapshot) {
  const std::scoped_lock lock(mutex_);
  snapshots_[name] = std::make_shared<const File>(std::move(snapshot));
  added_.notify_all();
}

std::shared_ptr<const File> SnapshotStore::find(const SnapshotPartId& name) {
  std::unique_lock lock(mutex_);
  const bool is_held =
      added_.wait_for(lock, std::chrono::seconds(1), [&] { return snapshots_.contains(name); });
  return is_held ? snapshots_.at(name) : nullptr;
}

std::vector<HeldSnapshot> SnapshotStore::list() {
  const std::scoped_lock lock(mutex_);
  std::vector<HeldSnapshot> held;
  held.reserve(snapshots_.size());
  for (const auto& [name, snapshot] : snapshots_) held.push_back({name, snapshot->size()});
  return held;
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
