// Continuous batching: decides which tokens of which sequences go through the model next, and hands
// out the slots and pages of one KV cache.
#pragma once

#include <cstdint>
#include <list>
#include <vector>

#include "data/sampler.h"
#include "infer/sequence.h"
#include "plan/workload.h"

namespace grappe {

// One pass through the model.
struct DecodeBatch {
  Batch rows{};  // a row has a target if its logits are needed
  std::vector<std::pair<int32_t, int32_t>> new_pages{};  // an index in the page table, and its page
  std::vector<DecodedSequence*> readers{};               // of each row that has a target
};

// Sequences begin in the order of their arrival. When the pages run out, the youngest gives up its
// own, and is computed again later.
class BatchScheduler {
 public:
  // The cache must hold a whole context, and the rows must be at least as many as the slots.
  explicit BatchScheduler(const Decoding& decoding);

  void add(DecodedSequence sequence) { waiting_.push_back({std::move(sequence)}); }
  // Its readers stay valid until the next call.
  DecodeBatch next_batch();

  int64_t sequences() const { return std::ssize(running_) + std::ssize(waiting_); }

 private:
  struct Entry {
    DecodedSequence sequence;
    int32_t slot = kNoSlot;
    std::vector<int32_t> pages{};
    int64_t cached = 0;  // tokens
  };

  int64_t lacking_pages(const Entry& entry) const;
  void give_pages(Entry& entry, DecodeBatch& batch);
  void release(Entry& entry);
  void grow_running(DecodeBatch& batch);
  static void add_rows(Entry& entry, int64_t most, DecodeBatch& batch);

  Decoding decoding_;
  std::list<Entry> running_;  // oldest first
  std::list<Entry> waiting_;
  // The last to be freed are used first, so that untouched memory stays untouched.
  std::vector<int32_t> free_slots_;
  std::vector<int32_t> free_pages_;
};

}  // namespace grappe
