#include "plan/slow_paths.h"

namespace grappe {

AttentionShape attention_shape(const Workload& work, const Layout& layout) {
  const Heads all = work.model.heads;
  return {.heads = {all.query / layout.tensor, all.key_value / layout.tensor, all.size},
          .sequences = layout.micro_batch,
          .length = work.seq_len,
          .type = layout.type,
          .masks_documents = work.masks_documents};
}

std::vector<SlowPath> slow_paths(const Workload& work, const Layout& layout,
                                 const DeviceTraits& device) {
  std::vector<SlowPath> paths;
  if (!device.gpu) return paths;
  const auto add = [&](OpKind kind, std::string_view cause) {
    if (!cause.empty()) paths.push_back({std::string(name_of(kind)), std::string(cause)});
  };
  AttentionShape shape = attention_shape(work, layout);
  add(OpKind::attention, plan_attention(shape, *device.gpu).slow_cause);
  shape.is_backward = true;
  shape.is_deterministic = layout.exact;
  add(OpKind::attention_backward, plan_attention(shape, *device.gpu).slow_cause);
  if (layout.micro_batch * work.seq_len % layout.tensor != 0) {
    for (const OpKind kind : {OpKind::all_gather, OpKind::reduce_scatter})
      add(kind,
          "one transfer for each rank, since the tensor degree does not divide a micro-batch's "
          "tokens");
  }
  return paths;
}

}  // namespace grappe
