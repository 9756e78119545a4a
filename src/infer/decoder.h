// Runs batches of rows through a model that may be split over several workers. Rank 0 leads, and
// the others follow.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "infer/scheduler.h"
#include "runtime/worker.h"

namespace grappe {

class Decoder {
 public:
  Decoder(Worker& worker, const Workload& work);

  // These two are for rank 0. It gives one batch for each data-parallel rank, whose readers then
  // get their logits. Batches without rows only tell the others that it is alive.
  void run(std::vector<DecodeBatch>& batches);
  void dismiss_followers() { worker_.broadcast(std::vector<int32_t>()); }

  void follow();

 private:
  // Returns each rank's logits on rank 0.
  std::vector<std::string> execute(std::span<const int32_t> orders);
  std::string download_logits(const Batch& rows);
  void deliver(const DecodeBatch& batch, int data_rank, std::span<const std::string> logits);
  Range vocabulary_of(const Coordinates& at) const;

  Worker& worker_;
  std::map<int64_t, Executor> executors_;  // by their number of rows
  std::vector<int32_t> page_table_;
  std::vector<float> logits_;
};

}  // namespace grappe
