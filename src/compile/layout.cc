// Divides a batch among the data-parallel ranks.
#include "compile/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace grappe {

bool Layout::offloads(const Region& region) const {
  switch (region.kind) {
    case Region::Kind::master:
    case Region::Kind::optimizer_state: return offload != Offload::none;
    case Region::Kind::weights:
    case Region::Kind::gradients: return offload == Offload::all;
    default: return false;
  }
}

Range Layout::step_sequences(int64_t batch, const Coordinates& at) const {
  return split_evenly(batch, mesh.diloco, at.diloco);
}

Range Layout::own_micro_batches(int64_t batch, const Coordinates& at) const {
  const int64_t count = ceil_div(step_sequences(batch, at).size(), micro_batch);
  if (!micro_batch_counts.empty()) {
    const auto own = micro_batch_counts.begin() + data_rank(at);
    const int64_t before = std::reduce(micro_batch_counts.begin(), own);
    const int64_t total = std::reduce(micro_batch_counts.begin(), micro_batch_counts.end());
    return {ceil_div(before * count, total), ceil_div((before + *own) * count, total)};
  }
  const int ranks_in_step = data() / mesh.diloco;
  return split_evenly(count, ranks_in_step, data_rank(at) % ranks_in_step);
}

Range Layout::sequences(int64_t batch, const Coordinates& at) const {
  const Range step = step_sequences(batch, at);
  const Range wanted = own_micro_batches(batch, at).scaled(micro_batch).shifted(step.begin);
  return {std::min(wanted.begin, step.end), std::min(wanted.end, step.end)};
}

int Layout::micro_batches(int64_t batch, const Coordinates& at) const {
  int64_t count = 1;
  const int neighbours = lock_step() * mesh.context;
  const int first = at.dp_shard / neighbours * neighbours;
  // In an even split, the first of them has the most.
  const int end = first + (micro_batch_counts.empty() ? 1 : neighbours);
  Coordinates peer = at;
  for (peer.dp_shard = first; peer.dp_shard < end; peer.dp_shard += mesh.context)
    count = std::max(count, own_micro_batches(batch, peer).size());
  return static_cast<int>(count);
}

std::string Layout::schedule_name() const {
  const std::string name(name_of(schedule));
  return stages() > 2 * mesh.pipeline ? fmt::format("{} x{}", name, interleaving) : name;
}

std::string Layout::describe() const {
  std::string text =
      fmt::format("data {}, tensor {}, pipeline {}", data(), mesh.tensor, mesh.pipeline);
  if (mesh.pipeline > 1) text += fmt::format(" ({})", schedule_name());
  if (mesh.context > 1) text += fmt::format(", context {}", mesh.context);
  if (mesh.expert > 1) text += fmt::format(", expert {}", mesh.expert);
  if (shard != Shard::none)
    text += fmt::format(", shard {} over {}", name_of(shard), mesh.dp_shard);
  if (recompute != Recompute::none) text += fmt::format(", recompute {}", name_of(recompute));
  if (offload != Offload::none) text += fmt::format(", offload {}", name_of(offload));
  if (mesh.diloco > 1) text += fmt::format(", DiLoCo over {} replicas", mesh.diloco);
  if (exact) text += ", exact";
  return text + fmt::format(", micro-batch {}", micro_batch);
}

}  // namespace grappe
