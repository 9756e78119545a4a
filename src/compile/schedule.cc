#include "compile/schedule.h"

#include <algorithm>

namespace grappe {
namespace {

// A rank takes `pipeline` micro-batches through one of its stages, then through its next. The
// count is padded to whole such rounds: an order that cannot deadlock stays so without the padding.
TaskOrder sweep(const Layout& layout, int rank, int micro_batches, Phase phase) {
  const int depth = layout.mesh.pipeline;
  const int chunks = layout.stages() / depth;
  TaskOrder tasks;
  for (int first = 0; first < micro_batches; first += depth) {
    for (int turn = 0; turn < chunks; ++turn) {
      const int chunk = phase == Phase::forward ? turn : chunks - 1 - turn;
      for (int i = 0; i < depth; ++i) tasks.push_back({phase, chunk * depth + rank, first + i});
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
  return without_padding(sweep(layout, pipeline_rank, micro_batches, Phase::forward),
                         micro_batches);
}

// All three schedules alternate forward and backward tasks after a lead of forward ones. The
// zero-bubble one (ZB-H1) also lets weight gradients trail, so that they fill the final drain.
TaskOrder training_order(const Layout& layout, int pipeline_rank, int micro_batches) {
  const TaskOrder forward = sweep(layout, pipeline_rank, micro_batches, Phase::forward);
  const TaskOrder backward = sweep(layout, pipeline_rank, micro_batches, Phase::backward);
  const int later_ranks = layout.mesh.pipeline - 1 - pipeline_rank;
  const int lead = layout.schedule == PipelineSchedule::interleaved
                       ? 2 * later_ranks + layout.stages() - layout.mesh.pipeline
                       : later_ranks;
  const auto count = static_cast<int>(forward.size());

  TaskOrder tasks;
  const auto take = [&](const TaskOrder& from, int index, Phase phase) {
    if (index < 0 || index >= count) return;
    tasks.push_back({phase, from[index].stage, from[index].micro_batch});
  };
  for (int i = 0; i < count + lead + pipeline_rank; ++i) {
    take(forward, i, Phase::forward);
    take(backward, i - lead, Phase::backward);
    if (layout.schedule == PipelineSchedule::zero_bubble) {
      take(backward, i - lead - pipeline_rank, Phase::weight);
    }
  }
  return without_padding(std::move(tasks), micro_batches);
}

}  // namespace grappe
