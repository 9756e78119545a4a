// Builds the cuDNN graph of each shape once, and runs it over the parts of the op in turn.
#include "backend/cuda/fused_attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backend/cuda/attention_slice.h"
#include "base/text.h"

namespace grappe::cuda {
namespace {

constexpr int kMaxCudnnLaunches = 8;  // that one graph makes

// Where a part's tensors begin.
Addresses addresses_of(const AttentionSlice& part) {
  const Launch& launch = part.launch;
  const AttentionPlan& plan = part.plan;
  const Heads heads = plan.shape.heads;
  const bool is_backward = plan.shape.is_backward;
  const auto at = [&](const Operand& x, int64_t column) {
    return x.data + (part.first_row() * x.columns + column) * size_of(x.type);
  };
  const int64_t query = part.first_query_head() * heads.size;
  const int64_t key = heads.query_columns() + part.first_key_head * heads.size;
  const int64_t value = key + heads.key_columns();
  const Operand& qkv = launch.inputs[is_backward ? 1 : 0];
  Addresses addresses = {
      {Role::query, at(qkv, query)},
      {Role::key, at(qkv, key)},
      {Role::value, at(qkv, value)},
      {Role::output, at(is_backward ? launch.inputs[2] : launch.outputs[0], query)},
      {Role::stats, part.stats()}};
  if (is_backward) {
    addresses.insert({{Role::output_gradient, at(launch.inputs[0], query)},
                      {Role::query_gradient, at(launch.outputs[0], query)},
                      {Role::key_gradient, at(launch.outputs[0], key)},
                      {Role::value_gradient, at(launch.outputs[0], value)}});
  }
  if (plan.form != AttentionForm::ragged) return addresses;
  const DocumentTable table = part.table();
  addresses.insert({{Role::query_lengths, table.lengths},
                    {Role::key_lengths, table.lengths},
                    {Role::query_offsets, table.qkv_offsets},
                    {Role::key_offsets, table.qkv_offsets},
                    {Role::value_offsets, table.qkv_offsets},
                    {Role::output_offsets, table.output_offsets},
                    {Role::stats_offsets, table.stats_offsets}});
  return addresses;
}

std::string cause_of_refusal(const Cudnn::Built& built) {
  if (built.plan) {
    return fmt::format(
        "Grappe's own kernel, since cuDNN wants a workspace of {}, which is more than planned",
        format_bytes(built.workspace_bytes));
  }
  // Only the first line is kept; the others list each of cuDNN's engines.
  return fmt::format(
      "Grappe's own kernel, since cuDNN refuses it ({:.300}). CUDNN_LOGLEVEL_DBG=2 shows more",
      built.refusal.substr(0, built.refusal.find('\n')));
}

}  // namespace

AttentionGraph attention_graph(const AttentionPlan& plan) {
  const Heads heads = plan.shape.heads;
  const int64_t entries = plan.entries();
  const int64_t longest = plan.shape.length;
  const bool is_ragged = plan.form == AttentionForm::ragged;
  const int64_t query_heads = plan.query_heads();
  AttentionGraph graph{.tensors = {},
                       .scale = plan.shape.softmax_scale,
                       .window = plan.shape.window < longest ? plan.shape.window : 0,
                       .is_deterministic = plan.shape.is_deterministic};
  auto& tensors = graph.tensors;
  const auto add_column = [&](Role role, DType type, int64_t size) {
    tensors[role] = {.type = type, .sizes = {size, 1, 1, 1}, .strides = {1, 1, 1, 1}};
  };
  // Strides place the heads in our rows of `columns`.
  const auto add_heads = [&](Role role, Role gradient, Role offsets, int64_t count,
                             int64_t columns) {
    tensors[role] = {.type = DType::bf16,
                     .sizes = {entries, count, longest, heads.size},
                     .strides = {longest * columns, heads.size, columns, 1}};
    if (is_ragged) {
      tensors[role].offsets = offsets;
      add_column(offsets, DType::i64, entries + 1);
    }
    if (plan.shape.is_backward) tensors[gradient] = tensors[role];
  };
  const int64_t qkv = heads.qkv_columns();
  add_heads(Role::query, Role::query_gradient, Role::query_offsets, query_heads, qkv);
  add_heads(Role::key, Role::key_gradient, Role::key_offsets, plan.key_heads, qkv);
  add_heads(Role::value, Role::value_gradient, Role::value_offsets, plan.key_heads, qkv);
  add_heads(Role::output, Role::output_gradient, Role::output_offsets, query_heads,
            heads.query_columns());
  tensors[Role::stats] = {.type = DType::f32,
                          .sizes = {entries, query_heads, longest, 1},
                          .strides = {query_heads * longest, longest, 1, 1}};

  if (is_ragged) {
    add_column(Role::query_lengths, DType::i32, entries);
    add_column(Role::key_lengths, DType::i32, entries);
    tensors[Role::stats].strides = {query_heads * longest, 1, query_heads, 1};
    tensors[Role::stats].offsets = Role::stats_offsets;
    add_column(Role::stats_offsets, DType::i64, entries + 1);
    graph.max_tokens = plan.rows();
  }
  return graph;
}

FusedAttention::Prepared FusedAttention::prepare(const Launch& launch, const GpuKind& gpu) {
  const AttentionPlan plan = plan_attention(AttentionShape::of(launch), gpu);
  if (!plan.uses_cudnn()) return {.plan = plan};
  if (!cudnn_) cudnn_.emplace();
  const Cudnn::Built built = cudnn_->build(attention_graph(plan));
  if (built.plan && built.workspace_bytes <= plan.library_bytes())
    return {.plan = plan, .graph = built.plan};
  const SlowPath refusal{std::string(launch.op.name()), cause_of_refusal(built)};
  if (std::ranges::count(refusals_, refusal) == 0) refusals_.push_back(refusal);
  return {.plan = {.shape = plan.shape, .form = AttentionForm::flash}};
}

void FusedAttention::run_cudnn(const Launch& launch, const Prepared& prepared, const Queue& queue) {
  const AttentionPlan& plan = prepared.plan;
  const AttentionShape& shape = plan.shape;
  for (int64_t sequence = 0; sequence < shape.sequences; sequence += plan.sequences) {
    for (int64_t key_head = 0; key_head < shape.heads.key_value; key_head += plan.key_heads) {
      const AttentionSlice part{
          .launch = launch, .plan = plan, .first_sequence = sequence, .first_key_head = key_head};
      if (plan.form == AttentionForm::ragged) list_documents(part, queue);
      if (shape.is_backward) move_stats(part, queue);
      cudnn_->execute(*prepared.graph, addresses_of(part), part.library_workspace(),
                      queue.acquire_stream(kMaxCudnnLaunches));
      if (!shape.is_backward) move_stats(part, queue);
    }
  }
}

bool FusedAttention::run(const Launch& launch, const Queue& queue) {
  if (launch.is_unfused) return false;
  const AttentionShape shape = AttentionShape::of(launch);
  auto found = prepared_.find(shape);
  if (found == prepared_.end()) found = prepared_.emplace(shape, prepare(launch, queue.gpu)).first;
  const AttentionPlan& plan = found->second.plan;
  if (plan.form == AttentionForm::matmuls) return false;
  if (plan.uses_cudnn() && !queue.is_dry_run) run_cudnn(launch, found->second, queue);
  // It runs last, since move_stats also overwrites the rows of the short documents.
  if (plan.form != AttentionForm::causal)
    flash_attention(launch, plan.uses_cudnn() ? kShortestRagged : INT64_MAX, queue);
  return true;
}

}  // namespace grappe::cuda
