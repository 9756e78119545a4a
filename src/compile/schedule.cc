// Each schedule merges a list of forward tasks with a list of backward tasks, at an offset.
#include "compile/schedule.h"

#include <algorithm>

namespace grappe {
namespace {

// A rank takes `pipeline` micro-batches through one of its stages, then through its next. The count
// is padded to whole rounds. Removing the padding afterwards cannot introduce a deadlock.
TaskOrder tasks_of_phase(const Layout& layout, int rank, int micro_batches, Phase phase) {
  const int depth = layout.mesh.pipeline;
  const int chunks = layout.stages() / depth;
  TaskOrder tasks;
  for (int first = 0; first < micro_batches; first += depth) {
    for (int turn = 0; turn < chunks; ++turn) {
      const int chunk = phase == Phase::forward ? turn : chunks - 1 - turn;
      for (int i = 0; i < depth; ++i)
        tasks.push_back({.phase = phase, .stage = chunk * depth + rank, .micro_batch = first + i});
    }
  }
  return tasks;
}

TaskOrder without_padding(TaskOrder tasks, int micro_batches) {
  std::erase_if(tasks, [&](const Task& task) { return task.micro_batch >= micro_batches; });
  return tasks;
}

}  // namespace

TaskOrder forward_order(const Layout& layout, int pipeline_rank, int micro_batches) {
  return without_padding(tasks_of_phase(layout, pipeline_rank, micro_batches, Phase::forward),
                         micro_batches);
}

// All three schedules alternate forward and backward tasks after a warmup of forward tasks. Zero
// bubble (ZB-H1) also defers the weight gradients, so that they fill the cooldown.
TaskOrder training_order(const Layout& layout, int pipeline_rank, int micro_batches) {
  const TaskOrder forward = tasks_of_phase(layout, pipeline_rank, micro_batches, Phase::forward);
  const TaskOrder backward = tasks_of_phase(layout, pipeline_rank, micro_batches, Phase::backward);
  const int later_ranks = layout.mesh.pipeline - 1 - pipeline_rank;
  const int warmup = layout.schedule == PipelineSchedule::interleaved
                         ? 2 * later_ranks + layout.stages() - layout.mesh.pipeline
                         : later_ranks;
  const auto count = static_cast<int>(forward.size());

  TaskOrder tasks;
  const auto append = [&](const TaskOrder& from, int index, Phase phase) {
    if (index < 0 || index >= count) return;
    tasks.push_back(
        {.phase = phase, .stage = from[index].stage, .micro_batch = from[index].micro_batch});
  };
  for (int i = 0; i < count + warmup + pipeline_rank; ++i) {
    append(forward, i, Phase::forward);
    append(backward, i - warmup, Phase::backward);
    if (layout.schedule == PipelineSchedule::zero_bubble) {
      append(backward, i - warmup - pipeline_rank, Phase::weight);
    }
  }
  return without_padding(std::move(tasks), micro_batches);
}

}  // namespace grappe
