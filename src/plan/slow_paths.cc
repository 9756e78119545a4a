// Only GPUs have slow paths: in attention, in experts, and in tensor-parallel collectives of
// unequal parts.
#include "plan/slow_paths.h"

namespace grappe {

AttentionShape attention_shape(const Workload& work, const Layout& layout) {
  Heads heads = work.model.attention().heads;
  heads.query /= layout.mesh.tensor;
  heads.key_value /= layout.mesh.tensor;
  const auto split = ops::HeadSplit::of(heads, layout.mesh.context);
  return {.heads = split.local_heads(),
          .sequences = layout.micro_batch,
          .length = work.seq_len,
          .type = layout.type,
          .masks_documents = work.masks_documents,
          .window = work.model.attention().window,
          .skips_queries = split.query_parts() > 1};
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
  if (const ExpertsSpec* experts = work.model.experts()) {
    const int64_t unit = 8;
    const bool is_aligned = work.model.hidden % unit == 0 &&
                            experts->width % (unit * layout.mesh.tensor) == 0 &&
                            (!work.lora || work.lora->rank % unit == 0);
    if (layout.type != DType::bf16 || !is_aligned)
      add(ops::GroupedLinear::kName,
          "no tensor cores, since CUTLASS needs bf16, and widths and a LoRA rank that are "
          "multiples of 8");
  }
  if (layout.mesh.tensor > 1 &&
      layout.micro_batch * work.seq_len % (int64_t{layout.mesh.tensor} * layout.mesh.context) !=
          0) {
    for (const std::string_view op : {ops::AllGather::kName, ops::ReduceScatter::kName})
      add(op,
          "one transfer for each rank, since the tensor degree does not divide a micro-batch's "
          "tokens");
  }
  return paths;
}

}  // namespace grappe
