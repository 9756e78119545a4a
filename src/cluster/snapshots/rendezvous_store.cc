// Each key has its own condition variable, so that a put wakes only those who wait for it.
#include "cluster/snapshots/rendezvous_store.h"

#include "base/error.h"

namespace grappe {

void RendezvousStore::enter(int64_t generation) {
  if (generation < generation_) fail("the generation has ended");
  if (generation == generation_) return;
  generation_ = generation;
  for (const auto& [key, entry] : entries_) entry->changed.notify_all();
  entries_.clear();
}

std::shared_ptr<RendezvousStore::Entry> RendezvousStore::entry_of(int64_t generation,
                                                                  const std::string& key) {
  enter(generation);
  std::shared_ptr<Entry>& entry = entries_[key];
  if (!entry) entry = std::make_shared<Entry>();
  return entry;
}

void RendezvousStore::put(int64_t generation, const std::string& key, const std::string& value) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Entry> entry = entry_of(generation, key);
  entry->value = value;
  entry->changed.notify_all();
}

std::optional<std::string> RendezvousStore::get(int64_t generation, const std::string& key,
                                                const Fetch& fetch) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Entry> entry = entry_of(generation, key);
  if (entry->value) return entry->value;
  if (!fetch || entry->is_being_fetched) {
    entry->changed.wait_for(lock, std::chrono::milliseconds(500),
                            [&] { return entry->value || generation != generation_; });
    return entry->value;
  }

  entry->is_being_fetched = true;
  lock.unlock();
  std::optional<std::string> value;
  std::exception_ptr failure;
  try {
    value = fetch();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  lock.lock();
  entry->is_being_fetched = false;
  if (failure) std::rethrow_exception(failure);
  entry->value = value;
  if (value) entry->changed.notify_all();
  return value;
}

void RendezvousStore::close() {
  const std::scoped_lock lock(mutex_);
  enter(INT64_MAX);
}

}  // namespace grappe
