// Only GPUs have slow paths: in attention, and in tensor-parallel collectives of unequal parts.
#include "plan/slow_paths.h"

namespace grappe {

AttentionShape attention_shape(const Workload& work, const Layout& layout) {
  const Heads all = work.model.attention().heads;
  return {.heads = {.query = all.query / layout.mesh.tensor,
                    .key_value = all.key_value / layout.mesh.tensor,
                    .size = all.size},
          .sequences = layout.micro_batch,
          .length = work.seq_len,
          .type = layout.type,
          .masks_documents = work.masks_documents};
}

std::vector<SlowPath> slow_paths(const Workload& work, const Layout& layout,
                                 const DeviceTraits& device) {
  std::vector<SlowPath> paths;
  if (!device.gpu) return paths;
  const auto add = [&](std::string_view op, std::string_view cause) {
    if (!cause.empty()) paths.push_back({std::string(op), std::string(cause)});
  };
  AttentionShape shape = attention_shape(work, layout);
  add(ops::Attention::kName, plan_attention(shape, *device.gpu).slow_cause);
  shape.is_backward = true;
  shape.is_deterministic = layout.exact;
  add(ops::AttentionBackward::kName, plan_attention(shape, *device.gpu).slow_cause);
  if (layout.micro_batch * work.seq_len % layout.mesh.tensor != 0) {
    for (const std::string_view op : {ops::AllGather::kName, ops::ReduceScatter::kName})
      add(op,
          "one transfer for each rank, since the tensor degree does not divide a micro-batch's "
          "tokens");
  }
  return paths;
}

}  // namespace grappe
