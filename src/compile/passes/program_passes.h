// Declares the passes that turn a graph into one rank's program, in the order in which they run.
#pragma once

#include <span>

#include "compile/layout.h"
#include "compile/passes/bucket_shard.h"
#include "compile/state_layout.h"
#include "ir/program.h"

namespace grappe {

// Emits the ops of each task, with separate buffers for each micro-batch. It expands the head into
// chunks, and adds a send and a receive where a value crosses stages. Each part of a parameter's
// gradient gets its own buffer. Frozen weights of a narrower type are widened for each use.
Program unroll(const Graph& graph, std::span<const int> stage_of_block, const TaskOrder& tasks,
               const Layout& layout, const StateLayout& state, int rank);

// For unroll: appends what an ops::LossHead stands for.
void expand_head(const Instruction& head, const Layout& layout, const Coordinates& at,
                 Program& program);

// Lets tensor-parallel collectives run beside the matmuls that feed them or that they feed.
void overlap_tensor_collectives(Program& program, const Layout& layout);

// Under Shard::all (FSDP): all-gathers each bucket for each task that reads it, prefetching one
// bucket ahead.
void gather_weights(Program& program, const StateLayout& state);

// Sums the parts of each gradient into its bucket, and reduces the bucket over the ranks as soon as
// it is complete. Returns each bucket's final shard.
std::vector<View> reduce_gradients(Program& program, const Layout& layout,
                                   const StateLayout& state);

// In place of reduce_gradients: adds each part of a gradient to the totals, and then drops it. With
// `as_bits` the parts count as integers, which makes the totals a checksum of them. It leaves out
// the gradients of a rank's own experts unless another rank has the same experts.
void digest_gradients(Program& program, bool as_bits, const Layout& layout,
                      const StateLayout& state);

// Appends, in order: the optimizers' prepare instructions, the all-reduce of the totals over the
// step's ranks, their transforms of whole matrices, the commit point, and the optimizers' apply
// instructions.
void append_update(Program& program, std::span<const View> gradients, const Layout& layout,
                   const StateLayout& state);

// For append_update: runs each MatrixTransform, with the matrices shared out among the ranks that
// hold them, and sets the buckets' directions.
void transform_matrices(Program& program, std::span<BucketViews> views, const Layout& layout,
                        const StateLayout& state);

// Under Shard::optimizer (ZeRO-1): moves the all-gathers of the updated weights to the start of the
// next step, where they overlap the forward pass. The first one stays, and overlaps the optimizer.
// So between steps only a rank's own shard of the weights is current.
void defer_weight_gathers(Program& program, const Layout& layout);
// Gathers all updated weights, for what reads them between steps.
Program weight_gathers(const StateLayout& state);

// DiLoCo's outer step, as a program of its own.
Program outer_step(const Layout& layout, const StateLayout& state);

// Gives the buffers of these sums places in the region kGradients.
void move_gradients_out_of_arena(Program& program, std::span<const View> gradients);

// Points each use of an offloaded region at a temporary on the device. Adds a copy into that ahead
// of its use, and a copy back after it is written.
void copy_offloaded(Program& program, const Layout& layout);

// Inserts waits on the compute stream: before it touches memory that another stream is using,
// before too many sends are pending, and for all streams before the commit point and the end.
void place_waits(Program& program, const Layout& layout);

// Gives each arena buffer an offset. Buffers share bytes only if their lifetimes do not overlap.
void plan_memory(Program& program);

}  // namespace grappe
