#pragma once

#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/range.h"
#include "config/run_config.h"
#include "ir/ops.h"

namespace grappe {

// A rank's place on each axis.
struct Position {
  int tensor = 0;
  int shard = 0;
  int pipeline = 0;
  int replica = 0;
};

struct Membership {
  std::string key;  // the same for all members, and for no other group
  std::vector<int> ranks;
  int index = 0;         // of the rank that asked; on a pipeline link the sender is 0
  bool is_link = false;  // it only sends and receives
};

// How a run is spread over workers, with every "auto" decided. Neighbouring ranks share a tensor
// group, then a shard group, then a pipeline: the busiest links are the shortest. The ranks of one
// data rank, which work on the same micro-batches, are a lane.
struct Layout {
  int tensor = 1;
  int shard_group = 1;  // 1 where nothing is sharded
  int pipeline = 1;
  int replicas = 1;
  Shard shard = Shard::none;
  Recompute recompute = Recompute::none;
  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  bool exact = false;
  bool apart = false;  // replicas take steps of their own, and meet at intervals
  int micro_batch = 1;
  int head_rows = 512;  // tokens whose logits exist at one time
  DType type = DType::f32;
  bool recomputes_elementwise = false;
  bool audits_deterministically = true;  // unless such kernels would cost too much memory
  // The micro-batches of each data rank; empty where they are even. Under Shard::all, the first of
  // a shard group has its most.
  std::vector<int> shares{};

  int data() const { return shard_group * replicas; }
  int workers() const { return tensor * pipeline * data(); }
  // Stage s runs on pipeline rank s % pipeline.
  int stages() const { return schedule == PipelineSchedule::interleaved ? 2 * pipeline : pipeline; }

  // That gradients are summed in.
  DType gradient_type() const { return exact ? DType::i64 : DType::f32; }

  Position position(int rank) const;
  int rank(const Position& position) const;
  int data_rank(const Position& at) const { return at.replica * shard_group + at.shard; }
  Membership membership(int rank, Group group) const;

  // Which of its step's micro-batches a data rank takes.
  Range share(int64_t batch, const Position& at) const;
  // The sequences of a batch that a data rank takes: whole micro-batches, but for the batch's last.
  // Replicas that train apart first take even shares, whatever the micro-batch.
  Range sequences(int64_t batch, const Position& at) const;
  // The sequences that make up one optimizer step of the rank.
  Range step_sequences(int64_t batch, const Position& at) const;
  // Those beyond the rank's sequences hold no targets: they keep its collectives in step.
  int micro_batches(int64_t batch, const Position& at) const;

  // Floats that are summed over three or more ranks depend on the library's route among them.
  bool gradients_agree_bitwise() const {
    return exact || (tensor <= 2 && audits_deterministically);
  }

  std::string describe() const;
};

}  // namespace grappe
