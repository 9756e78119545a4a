// Each running sequence gets a row in every batch. Prompts take the rows that are left, in chunks.
#include "infer/scheduler.h"

#include <algorithm>
#include <numeric>

namespace grappe {

BatchScheduler::BatchScheduler(const Decoding& decoding)
    : decoding_(decoding), free_slots_(decoding.cache.slots), free_pages_(decoding.cache.pages) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

int64_t BatchScheduler::lacking_pages(const Entry& entry) const {
  return ceil_div(std::ssize(entry.sequence.inputs()), ops::kPageTokens) - std::ssize(entry.pages);
}

void BatchScheduler::give_pages(Entry& entry, DecodeBatch& batch) {
  while (lacking_pages(entry) > 0) {
    const int64_t index = entry.slot * decoding_.cache.slot_pages() + std::ssize(entry.pages);
    batch.new_pages.emplace_back(index, entry.pages.emplace_back(free_pages_.back()));
    free_pages_.pop_back();
  }
}

void BatchScheduler::release(Entry& entry) {
  free_slots_.push_back(entry.slot);
  free_pages_.insert(free_pages_.end(), entry.pages.rbegin(), entry.pages.rend());
  entry.pages.clear();
  entry.cached = 0;
}

void BatchScheduler::grow_running(DecodeBatch& batch) {
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    while (lacking_pages(*entry) > std::ssize(free_pages_)) {
      const auto youngest = std::prev(running_.end());
      release(*youngest);
      waiting_.splice(waiting_.begin(), running_, youngest);
      if (youngest == entry) return;
    }
    give_pages(*entry, batch);
  }
}

void BatchScheduler::add_rows(Entry& entry, int64_t most, DecodeBatch& batch) {
  const std::span<const int32_t> inputs = entry.sequence.inputs();
  const int64_t end = std::min(std::ssize(inputs), entry.cached + most);
  for (; entry.cached < end; ++entry.cached) {
    const bool needs_logits = entry.sequence.needs_logits(entry.cached);
    batch.rows.tokens.push_back(inputs[entry.cached]);
    batch.rows.targets.push_back(needs_logits ? 0 : kNoTarget);
    batch.rows.positions.push_back(static_cast<int32_t>(entry.cached));
    batch.rows.slots.push_back(entry.slot);
    if (needs_logits) batch.readers.push_back(&entry.sequence);
  }
}

DecodeBatch BatchScheduler::next_batch() {
  waiting_.remove_if([](const Entry& entry) { return entry.sequence.is_done(); });
  for (auto entry = running_.begin(); entry != running_.end();) {
    const bool is_done = entry->sequence.is_done();
    if (is_done) release(*entry);
    entry = is_done ? running_.erase(entry) : std::next(entry);
  }
  DecodeBatch batch;
  grow_running(batch);
  const auto rows_left = [&] { return decoding_.max_rows - std::ssize(batch.rows.tokens); };
  for (int64_t later = std::ssize(running_); Entry & entry : running_)
    add_rows(entry, rows_left() - --later, batch);

  // A spare page for each running sequence keeps a newcomer from being put back at once.
  while (!waiting_.empty() && rows_left() > 0 && !free_slots_.empty() &&
         lacking_pages(waiting_.front()) + std::ssize(running_) <= std::ssize(free_pages_)) {
    running_.splice(running_.end(), waiting_, waiting_.begin());
    Entry& entry = running_.back();
    entry.slot = free_slots_.back();
    free_slots_.pop_back();
    give_pages(entry, batch);
    add_rows(entry, rows_left(), batch);
  }
  return batch;
}

}  // namespace grappe
