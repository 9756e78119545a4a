#pragma once

#include <span>

#include "compile/layout.h"
#include "compile/state_layout.h"
#include "ir/program.h"

// The passes that turn a graph into one rank's program, in the order in which they run.

namespace grappe {

// Lists the ops of each task with buffers of its micro-batch's own, the head in chunks, and
// transfers where a value crosses between stages. Each part of a parameter's gradient has a buffer
// to itself.
Program unroll(const Graph& graph, std::span<const int> stage_of_block, const TaskOrder& tasks,
               const Layout& layout, const StateLayout& state, int rank);

// Under Shard::all: gathers each bucket for each task that reads it, one bucket ahead.
void gather_weights(Program& program, const StateLayout& state);

// Sums the parts of each gradient into its bucket, and reduces the bucket over the ranks as soon as
// it is complete. Returns each bucket's final shard.
std::vector<View> reduce_gradients(Program& program, const Layout& layout,
                                   const StateLayout& state);

// In place of reduce_gradients: adds each part of a gradient to the totals, and then drops it. With
// `as_bits` the parts count as integers, which makes the totals a checksum of them.
void digest_gradients(Program& program, bool as_bits);

// Appends what the optimizers prepare, the sum of the totals over the step's ranks, the commit
// point, and what the optimizers apply.
void append_update(Program& program, std::span<const View> gradients, const Layout& layout,
                   const StateLayout& state);

// DiLoCo's outer step, as a program of its own.
Program outer_step(const Layout& layout, const StateLayout& state);

// Makes the compute stream wait before it touches what another stream is using, before too many
// sends pile up, and for everything before the commit point and the end.
void place_waits(Program& program, const Layout& layout);

// Gives each arena buffer an offset, so that buffers share bytes only when their lives are apart.
void plan_memory(Program& program);

}  // namespace grappe
