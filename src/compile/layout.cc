// Divides a batch among the data-parallel ranks.
#include "compile/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace grappe {

Range Layout::step_sequences(int64_t batch, const Coordinates& at) const {
  return split_evenly(batch, mesh.diloco, at.diloco);
}

Range Layout::own_micro_batches(int64_t batch, const Coordinates& at) const {
  if (!micro_batch_counts.empty()) {
    const auto own = micro_batch_counts.begin() + data_rank(at);
    return Range{0, *own}.shifted(std::reduce(micro_batch_counts.begin(), own));
  }
  const int64_t count = ceil_div(step_sequences(batch, at).size(), micro_batch);
  const int ranks_in_step = data() / mesh.diloco;
  return split_evenly(count, ranks_in_step, data_rank(at) % ranks_in_step);
}

Range Layout::sequences(int64_t batch, const Coordinates& at) const {
  const Range step = step_sequences(batch, at);
  const Range wanted = own_micro_batches(batch, at).scaled(micro_batch).shifted(step.begin);
  return {std::min(wanted.begin, step.end), std::min(wanted.end, step.end)};
}

int Layout::micro_batches(int64_t batch, const Coordinates& at) const {
  Coordinates busiest = at;
  if (shard == Shard::all) busiest.dp_shard = 0;
  return static_cast<int>(std::max<int64_t>(1, own_micro_batches(batch, busiest).size()));
}

std::string Layout::describe() const {
  std::string text =
      fmt::format("data {}, tensor {}, pipeline {}", data(), mesh.tensor, mesh.pipeline);
  if (mesh.pipeline > 1) text += fmt::format(" ({})", name_of(schedule));
  if (shard != Shard::none)
    text += fmt::format(", shard {} over {}", name_of(shard), mesh.dp_shard);
  if (recompute != Recompute::none) text += fmt::format(", recompute {}", name_of(recompute));
  if (mesh.diloco > 1) text += fmt::format(", DiLoCo over {} replicas", mesh.diloco);
  if (exact) text += ", exact";
  return text + fmt::format(", micro-batch {}", micro_batch);
}

}  // namespace grappe
