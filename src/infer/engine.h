// Generates for many sequences at once, which other threads submit at any time.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "infer/decoder.h"

namespace grappe {

// A cache for that many sequences, with room for at least one whole context.
Decoding decoding_for(int64_t slots, int64_t context, int64_t cache_tokens);

class Engine {
 public:
  // `max_waiting` sequences may wait beyond those that have a slot.
  Engine(Worker& worker, const Workload& work, int64_t max_waiting);

  // All workers call it. On rank 0 it runs `client` on another thread, until that returns. If the
  // model fails meanwhile, it calls `abandon`, which must end the process.
  void run(const std::function<void(Engine&)>& client, const std::function<void()>& abandon);

  // Takes all of them, or none if there is no room.
  bool submit(std::vector<DecodedSequence> sequences);
  int64_t capacity() const { return capacity_; }

 private:
  void decode_until_closed();
  // Returns false once the client has ended.
  bool take_arrivals(bool waits);

  bool leads_;
  Decoder decoder_;
  std::vector<BatchScheduler> schedulers_;  // one for each data-parallel rank
  int64_t capacity_;

  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  std::vector<DecodedSequence> arrivals_;
  int64_t scheduled_ = 0;
  bool is_closed_ = false;
};

}  // namespace grappe
