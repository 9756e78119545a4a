// Only GPUs have slow paths: in attention, in experts, and in tensor-parallel collectives of
// unequal parts.
#include "plan/slow_paths.h"

#include <algorithm>

namespace grappe {

std::vector<AttentionShape> attention_shapes(const Workload& work, const Layout& layout) {
  std::vector<AttentionShape> shapes;
  for (const LayerSpec& layer : work.model.layers) {
    if (layer.linear_attention) continue;
    Heads heads = layer.attention.heads;
    heads.query /= layout.mesh.tensor;
    heads.key_value /= layout.mesh.tensor;
    const auto split = ops::HeadSplit::of(heads, layout.mesh.context);
    const AttentionShape shape{
        .heads = split.local_heads(),
        .sequences = layout.micro_batch,
        .length = work.seq_len,
        .type = layout.type,
        .masks_documents = work.masks_documents,
        .window = layer.attention.window < work.seq_len ? layer.attention.window : 0,
        .skips_queries = split.query_parts() > 1};
    if (std::ranges::count(shapes, shape) == 0) shapes.push_back(shape);
  }
  return shapes;
}

std::vector<SlowPath> slow_paths(const Workload& work, const Layout& layout,
                                 const DeviceTraits& device) {
  std::vector<SlowPath> paths;
  if (!device.gpu) return paths;
  const auto add = [&](std::string_view op, std::string_view cause) {
    const SlowPath path{std::string(op), std::string(cause)};
    if (!cause.empty() && std::ranges::count(paths, path) == 0) paths.push_back(path);
  };
  for (const AttentionShape& shape : attention_shapes(work, layout))
    add(ops::Attention::kName, plan_attention(shape, *device.gpu).slow_cause);
  if (const LinearAttentionSpec* linear = work.model.linear_attention();
      linear != nullptr && (layout.type != DType::bf16 || !linear->heads.fit_tiles()))
    add(ops::DeltaRule::kName,
        "no tensor cores, since they need bf16, and head sizes that are multiples of 8, up to 128");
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
