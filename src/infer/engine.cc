// The model runs on the caller's thread, which is the one that opened the device.
#include "infer/engine.h"

#include <algorithm>
#include <future>
#include <utility>

namespace grappe {
namespace {

constexpr int64_t kPrefillRows = 256;
// Followers wait in a collective, which has a deadline.
constexpr std::chrono::seconds kKeepAlive(5);

}  // namespace

Decoding decoding_for(int64_t slots, int64_t context, int64_t cache_tokens) {
  CacheShape cache{.slots = slots, .context = context};
  cache.pages = std::clamp(ceil_div(cache_tokens, ops::kPageTokens), cache.slot_pages(),
                           slots * cache.slot_pages());
  return {.cache = cache, .max_rows = std::max(slots, std::min(kPrefillRows, slots * context))};
}

Engine::Engine(Worker& worker, const Workload& work, int64_t max_waiting)
    : leads_(worker.rank() == 0),
      decoder_(worker, work),
      capacity_(worker.layout().data() * work.decoding.value().cache.slots + max_waiting) {
  for (int rank = 0; rank < worker.layout().data(); ++rank)
    schedulers_.emplace_back(work.decoding.value());
}

void Engine::run(const std::function<void(Engine&)>& client, const std::function<void()>& abandon) {
  if (!leads_) return decoder_.follow();
  std::future<void> ended = std::async(std::launch::async, [&] {
    std::packaged_task<void(Engine&)> task(client);
    task(*this);
    {
      const std::scoped_lock lock(mutex_);
      is_closed_ = true;
    }
    changed_.notify_one();
    task.get_future().get();
  });
  try {
    decode_until_closed();
  } catch (...) {
    abandon();  // the client may be waiting for tokens, or for its user
  }
  ended.get();
  decoder_.dismiss_followers();
}

bool Engine::submit(std::vector<DecodedSequence> sequences) {
  const std::scoped_lock lock(mutex_);
  if (scheduled_ + std::ssize(arrivals_) + std::ssize(sequences) > capacity_) return false;
  std::ranges::move(sequences, std::back_inserter(arrivals_));
  changed_.notify_one();
  return true;
}

bool Engine::take_arrivals(bool waits) {
  std::unique_lock lock(mutex_);
  scheduled_ = 0;
  for (const BatchScheduler& scheduler : schedulers_) scheduled_ += scheduler.sequences();
  if (waits) changed_.wait_for(lock, kKeepAlive, [&] { return is_closed_ || !arrivals_.empty(); });
  scheduled_ += std::ssize(arrivals_);
  for (DecodedSequence& sequence : std::exchange(arrivals_, {}))
    std::ranges::min_element(schedulers_, {}, &BatchScheduler::sequences)->add(std::move(sequence));
  return !is_closed_;
}

void Engine::decode_until_closed() {
  for (bool is_idle = true; take_arrivals(is_idle);) {
    std::vector<DecodeBatch> batches;
    batches.reserve(schedulers_.size());
    for (BatchScheduler& scheduler : schedulers_) batches.push_back(scheduler.next_batch());
    is_idle = std::ranges::all_of(
        batches, [](const DecodeBatch& batch) { return batch.rows.tokens.empty(); });
    decoder_.run(batches);
  }
}

}  // namespace grappe
