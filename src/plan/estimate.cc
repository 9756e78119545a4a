// Combines the cost of one layer with closed formulas for the pipeline bubble and the collectives.
#include "plan/estimate.h"

#include <set>

#include "compile/passes/graph_passes.h"

namespace grappe {
namespace {

double activation_bytes(const Program& program) {
  std::set<BufferId> forward_outputs;
  double bytes = 0;
  for (const Instruction& instruction : program.instructions) {
    const bool is_forward = instruction.task == 0;
    for (const View& view : is_forward ? instruction.outputs : instruction.inputs) {
      const Buffer& buffer = program.buffers[view.buffer];
      if (is_forward && buffer.region.is_arena()) forward_outputs.insert(view.buffer);
      if (!is_forward && forward_outputs.erase(view.buffer) > 0)
        bytes += static_cast<double>(buffer.bytes);
    }
  }
  return bytes;
}

double gradient_size(const Layout& layout) {
  return static_cast<double>(size_of(layout.gradient_type()));
}

// A lower bound on the memory that communicators take.
int64_t connection_bytes_of(const Layout& layout, const DeviceTraits& device) {
  int64_t bytes = layout.mesh.pipeline > 1 ? 2 * device.link_bytes : 0;
  for (const Group group :
       {Group::tensor, Group::dp_shard, Group::dp_replicate, Group::diloco, Group::step})
    bytes += span_of(layout.mesh, group) > 1 ? device.group_bytes : 0;
  return bytes;
}

}  // namespace

Estimator::Part Estimator::measure(Layout layout, int layers) const {
  layout.mesh = {.tensor = layout.mesh.tensor};
  layout.schedule = PipelineSchedule::one_f_one_b;
  layout.shard = Shard::none;
  layout.offload = Offload::none;
  Workload work{.model = work_.model,
                .seq_len = work_.seq_len,
                .batch = layout.micro_batch,
                .optimizer = work_.optimizer,
                .lora = work_.lora,
                .dpo_beta = work_.dpo_beta,
                .distillation = work_.distillation};
  if (work.distillation) {
    std::vector<LayerSpec>& theirs = work.distillation->teacher.layers;
    theirs.resize(theirs.size() / work.model.layers.size() * layers, LayerSpec(theirs.front()));
  }
  work.model.layers.assign(layers, work_.model.layers.front());
  const RankPlan plan = plan_rank(work, layout, 0, Verify::never);
  const Program& program = plan.programs.at(ProgramKind::train);
  const int64_t parameters = plan.state.regions().front().bytes / size_of(layout.type);
  Part part{.parameters = static_cast<double>(parameters), .kept_bytes = activation_bytes(program)};
  for (const StateRegion& state : plan.state.regions()) {
    const bool is_weights = state.region.kind == Region::Kind::weights;
    (is_weights ? part.weight_bytes : part.optimizer_bytes) += static_cast<double>(state.bytes);
  }
  for (const Instruction& instruction : program.instructions) {
    const bool is_update = instruction.op.is<ops::AdamW, ops::SumSquares>();
    (is_update ? part.update_s : part.micro_batch_s) += costs_.seconds(instruction, layout);
  }
  return part;
}

const Estimator::Parts& Estimator::parts_of(const Layout& layout) {
  const auto [entry, is_new] =
      parts_.try_emplace({layout.mesh.tensor, layout.micro_batch, layout.recompute});
  Parts& parts = entry->second;
  if (!is_new) return parts;
  const Part one = measure(layout, 1);
  const Part two = measure(layout, 2);
  for (double Part::*field : {&Part::micro_batch_s, &Part::update_s, &Part::parameters,
                              &Part::weight_bytes, &Part::optimizer_bytes, &Part::kept_bytes}) {
    parts.layer.*field = two.*field - one.*field;
    parts.ends.*field = one.*field - parts.layer.*field;
  }
  return parts;
}

const std::vector<int>& Estimator::layers_of_stages(int stages) {
  const auto [entry, is_new] = layers_.try_emplace(stages, stages);
  if (is_new) {
    const std::vector<int> stage_of_block =
        balance_stages(loss_graph(work_, {.seq_len = work_.seq_len}), stages);
    for (int64_t layer = 1; layer <= std::ssize(work_.model.layers); ++layer)
      ++entry->second[stage_of_block[layer]];
  }
  return entry->second;
}

double Estimator::step_s(const Layout& layout) {
  const Parts& parts = parts_of(layout);
  const auto layers = static_cast<double>(std::ssize(work_.model.layers));
  const auto whole = [&](double Part::*field) {
    return layers * parts.layer.*field + parts.ends.*field;
  };
  std::vector<double> rank_s(layout.mesh.pipeline);
  rank_s.back() = parts.ends.micro_batch_s;
  for (int stage = 0; const int count : layers_of_stages(layout.stages())) {
    rank_s[stage % layout.mesh.pipeline] += count * parts.layer.micro_batch_s;
    ++stage;
  }
  const double slowest_s = std::ranges::max(rank_s);
  constexpr std::array kBubbleFractions = {1.0, 1.0 / 2, 1.0 / 3};  // by schedule
  const double count = layout.micro_batches(work_.batch, {});
  const double others_s = whole(&Part::micro_batch_s) - slowest_s;
  // With too few micro-batches, a schedule has nothing to fill its bubble with.
  const double latency_s =
      others_s * (layout.schedule == PipelineSchedule::zero_bubble ? 2.0 / 3 : 1);
  const double bubble_s =
      std::max(others_s * kBubbleFractions.at(static_cast<size_t>(layout.schedule)),
               latency_s - (count - 1) * slowest_s);

  const double buckets = layers / layout.mesh.pipeline;
  const auto transfer_s = [&](const Op& collective, double bytes) {
    return buckets * costs_.transfer_s(collective, bytes / layers, layout);
  };
  // Under Shard::optimizer, frozen weights are never gathered.
  const double trained_bytes = whole(&Part::parameters) * static_cast<double>(size_of(layout.type));
  const double gradient_bytes = whole(&Part::parameters) * gradient_size(layout);
  const double gather_s =
      transfer_s(ops::AllGather{Group::dp_shard},
                 layout.shard == Shard::all ? whole(&Part::weight_bytes) : trained_bytes);
  const double scatter_s = transfer_s(ops::ReduceScatter{Group::dp_shard}, gradient_bytes);
  const double all_reduce_s =
      transfer_s(ops::AllReduce{Group::dp_replicate}, gradient_bytes / layout.mesh.dp_shard);
  const auto overlapped_s = [&](double compute_s, double other_s) {
    return costs_.rates.transfers_take_compute ? compute_s + other_s : std::max(compute_s, other_s);
  };

  const double update_s = whole(&Part::update_s) / layout.mesh.pipeline / layout.mesh.dp_shard;
  if (layout.shard == Shard::all)
    return count * overlapped_s(slowest_s, 2 * gather_s + scatter_s) + bubble_s + all_reduce_s +
           update_s;
  const double backward_s = slowest_s * 2 / 3;
  return (count - 1) * slowest_s + bubble_s + overlapped_s(slowest_s - backward_s, gather_s) +
         overlapped_s(backward_s, scatter_s + all_reduce_s) + update_s;
}

double Estimator::peak_bytes(const Layout& layout, int rank) {
  const Parts& parts = parts_of(layout);
  const std::vector<int>& layers = layers_of_stages(layout.stages());
  const bool interleaves = layout.stages() > layout.mesh.pipeline;
  const int own_layers = layers[rank] + (interleaves ? layers[rank + layout.mesh.pipeline] : 0);
  const auto own = [&](double Part::*field) {
    return own_layers * parts.layer.*field + (layout.mesh.pipeline == 1 ? parts.ends.*field : 0);
  };
  double held = layout.shard == Shard::all ? 1.0 / layout.mesh.dp_shard : 1;  // of the weights
  if (layout.offload == Offload::all) held = 0;

  const int count = layout.micro_batches(work_.batch, {});
  const int in_flight = std::min(count, layout.mesh.pipeline - rank);
  double activations = own_layers * in_flight * parts.layer.kept_bytes;
  if (own_layers > 0 && layout.recompute == Recompute::block) {  // one layer is recomputed
    Layout without_recompute = layout;
    without_recompute.recompute = Recompute::none;
    activations += parts_of(without_recompute).layer.kept_bytes - parts.layer.kept_bytes;
  }
  if (own_layers > 1 && layout.shard == Shard::all)  // two layers' weights, and one's gradient
    activations += 2 * parts.layer.weight_bytes + parts.layer.parameters * gradient_size(layout);
  const double gradients = held * own(&Part::parameters) * gradient_size(layout);
  const double optimizer =
      layout.offload == Offload::none ? own(&Part::optimizer_bytes) / layout.mesh.dp_shard : 0;
  const double arena =
      count > layout.stages() ? gradients + activations : std::max(gradients, activations);
  return held * own(&Part::weight_bytes) + optimizer + arena;
}

Estimate Estimator::estimate(const Layout& layout) {
  double bytes = 0;
  for (int rank = 0; rank < layout.mesh.pipeline; ++rank)
    bytes = std::max(bytes, peak_bytes(layout, rank));
  return {.step_s = step_s(layout),
          .peak_bytes = static_cast<int64_t>(std::min(bytes, 1e18)) + device_.overhead_bytes +
                        connection_bytes_of(layout, device_)};
}

}  // namespace grappe
