// How a run is spread over its workers, with every "auto" decided.
#pragma once

#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/range.h"
#include "compile/mesh.h"
#include "config/run_config.h"
#include "ir/region.h"

namespace grappe {

// A data-parallel rank is all the workers that work on the same micro-batches: one for each
// coordinate along the tensor and pipeline axes, and for each part of the context.
struct Layout {
  Mesh mesh{};
  Shard shard = Shard::none;  // along dp_shard
  Recompute recompute = Recompute::none;
  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  int interleaving = 2;  // the stages of each rank, under the interleaved schedule
  bool exact = false;
  int micro_batch = 1;
  int head_rows = 512;  // tokens whose logits exist at one time
  DType type = DType::f32;
  bool recomputes_elementwise = false;
  Offload offload = Offload::none;
  // Under expert parallelism, a micro-batch passes through the experts in this many parts. One is
  // sent while another is computed, and the buffers for the worst routing shrink with the parts.
  int expert_chunks = 1;
  // Each data-parallel rank's micro-batch count after load balancing. Empty if the split is even. A
  // step with another total is divided in these proportions.
  std::vector<int> micro_batch_counts{};

  int workers() const { return world_size(mesh); }
  int data() const { return mesh.dp_shard / mesh.context * mesh.dp_replicate * mesh.diloco; }
  // This many neighbours along dp_shard exchange activations in each layer.
  int exchanging_ranks() const { return std::lcm(mesh.context, mesh.expert); }
  // This many neighbouring data-parallel ranks must run equally many micro-batches.
  int lock_step() const {
    return (shard == Shard::all ? mesh.dp_shard : exchanging_ranks()) / mesh.context;
  }
  // Stage s runs on pipeline rank s % pipeline.
  int stages() const {
    return schedule == PipelineSchedule::interleaved ? interleaving * mesh.pipeline : mesh.pipeline;
  }
  // The type in which gradients are summed.
  DType gradient_type() const { return exact ? DType::i64 : DType::f32; }

  // Whether the region is in host memory. Weights in fp32 are their own master weights, and stay.
  bool offloads(const Region& region) const;

  Coordinates coordinates(int rank) const { return coordinates_of(mesh, rank); }
  int rank(const Coordinates& at) const { return rank_at(mesh, at); }
  int data_rank(const Coordinates& at) const {
    const int replica = at.diloco * mesh.dp_replicate + at.dp_replicate;
    return (replica * mesh.dp_shard + at.dp_shard) / mesh.context;
  }
  int context_rank(const Coordinates& at) const { return index_in(mesh, Group::context, at); }
  int expert_rank(const Coordinates& at) const { return index_in(mesh, Group::expert, at); }

  // The sequences of a batch that make up the rank's optimizer step: all, or its DiLoCo replica's.
  Range step_sequences(int64_t batch, const Coordinates& at) const;
  // Which of that step's micro-batches its data-parallel rank takes.
  Range own_micro_batches(int64_t batch, const Coordinates& at) const;
  // The sequences of those micro-batches. Only the last micro-batch of the step may be partial.
  Range sequences(int64_t batch, const Coordinates& at) const;
  // The number of micro-batches in the rank's program. Any beyond its own are padding without
  // targets, which keeps its collectives matched with those of its peers.
  int micro_batches(int64_t batch, const Coordinates& at) const;

  // Whether data-parallel ranks that take the same micro-batch get the same bits. A floating-point
  // sum over three or more ranks depends on the order in which the library reduces them.
  bool gradients_agree_bitwise() const { return exact || mesh.tensor <= 2; }
  // An audit compares ranks that hold the same weights.
  bool can_audit() const { return data() > 1 && mesh.diloco == 1; }
  // Otherwise each expert runs on only one device, and its results cannot be compared.
  bool can_audit_experts() const { return mesh.dp_shard * mesh.dp_replicate > exchanging_ranks(); }

  std::string schedule_name() const;
  std::string describe() const;
};

}  // namespace grappe
