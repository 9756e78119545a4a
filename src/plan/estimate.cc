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

double shards_of(const Layout& layout, Group group) {
  return layout.shard == Shard::none ? 1 : span_of(layout.mesh, group);
}

std::tuple<int, int, int, int, Recompute> key_of(const Layout& layout) {
  return {layout.mesh.tensor, layout.mesh.context, layout.mesh.expert, layout.micro_batch,
          layout.recompute};
}

// A lower bound on the memory that communicators take.
int64_t connection_bytes_of(const Layout& layout, const DeviceTraits& device) {
  int64_t bytes = layout.mesh.pipeline > 1 ? 2 * device.link_bytes : 0;
  for (const Group group : {Group::tensor, Group::dp_shard, Group::dp_replicate, Group::diloco,
                            Group::context, Group::expert, Group::step})
    bytes += span_of(layout.mesh, group) > 1 ? device.group_bytes : 0;
  return bytes;
}

}  // namespace

Estimator::Estimator(const Workload& work, const DeviceTraits& device, const CostModel& costs)
    : work_(work), device_(device), costs_(costs) {
  for (const LayerSpec& layer : work.model.layers) {
    if (std::ranges::count(kinds_, layer) == 0) kinds_.push_back(layer);
  }
}

void Estimator::Part::add(const Part& other, double times) {
  for (double Part::*field : {&Part::layers, &Part::micro_batch_s, &Part::kept_bytes})
    this->*field += times * other.*field;
  for (double State::*field :
       {&State::parameters, &State::weight_bytes, &State::optimizer_bytes, &State::update_s}) {
    common.*field += times * other.common.*field;
    own_experts.*field += times * other.own_experts.*field;
  }
}

Estimator::Part Estimator::measure(Layout layout, const LayerSpec& kind, int layers) const {
  const Mesh mesh = layout.mesh;
  layout.mesh = {.tensor = mesh.tensor,
                 .dp_shard = layout.exchanging_ranks(),
                 .context = mesh.context,
                 .expert = mesh.expert};
  layout.schedule = PipelineSchedule::one_f_one_b;
  layout.shard = Shard::none;
  layout.offload = Offload::none;
  Workload work = work_;
  work.batch = layout.micro_batch;
  work.evaluates = false;
  work.masks_documents = false;
  work.audits = false;
  if (work.distillation) {
    std::vector<LayerSpec>& theirs = work.distillation->teacher.layers;
    theirs.assign(theirs.size() / work.model.layers.size() * layers, LayerSpec(theirs.back()));
  }
  work.model.layers.assign(layers, kind);
  const RankPlan plan = plan_rank(work, layout, 0, Verify::never);
  const Program& program = plan.programs.at(ProgramKind::train);
  Part part{.layers = static_cast<double>(layers), .kept_bytes = activation_bytes(program)};
  for (const Bucket& bucket : plan.state.buckets()) {
    State& state = bucket.is_of_own_experts ? part.own_experts : part.common;
    const auto size = static_cast<double>(bucket.size);
    if (plan.state.group_of(bucket).trains()) state.parameters += size;
    for (const StateRegion& region : plan.state.regions()) {
      if (region.region.index != bucket.group) continue;
      const bool is_weights = region.region.kind == Region::Kind::weights;
      (is_weights ? state.weight_bytes : state.optimizer_bytes) +=
          size * static_cast<double>(size_of(region.type));
    }
  }
  bool is_update = false;  // from the gradient norm on
  double update_s = 0;
  double in_experts_s = 0;
  double exchange_s = 0;
  for (const Instruction& instruction : program.instructions) {
    const double seconds = costs_.seconds(instruction, layout);
    is_update = is_update || instruction.op.is<ops::SumSquares>();
    if (is_update) {
      update_s += seconds;
    } else if (instruction.stream() == StreamId::expert) {
      exchange_s += seconds;
    } else if (instruction.stream() != StreamId::data) {
      part.micro_batch_s += seconds;
      if (instruction.op.expert_groups()) in_experts_s += seconds;
    }
  }
  // The first chunk's way there and the last one's way back hide behind nothing.
  const double hidden_s = std::min(exchange_s, in_experts_s) * (1 - 1.0 / layout.expert_chunks);
  part.micro_batch_s += exchange_s - hidden_s * (1 - costs_.rates.compute_lost_to_transfers);
  for (State* state : {&part.common, &part.own_experts})
    state->update_s = update_s * state->parameters /
                      std::max(1.0, part.common.parameters + part.own_experts.parameters);
  return part;
}

const Estimator::Parts& Estimator::parts_of(const Layout& layout) {
  const auto [entry, is_new] = parts_.try_emplace(key_of(layout));
  Parts& parts = entry->second;
  if (!is_new) return parts;
  for (const LayerSpec& kind : kinds_) parts.kinds.push_back(measure(layout, kind, 1));
  parts.ends.add(parts.kinds[0], 2);
  parts.ends.add(measure(layout, kinds_[0], 2), -1);
  for (Part& kind : parts.kinds) kind.add(parts.ends, -1);
  return parts;
}

const std::vector<Estimator::Part>& Estimator::ranks_of(const Layout& layout) {
  const int depth = layout.mesh.pipeline;
  const auto [entry, is_new] = ranks_.try_emplace({key_of(layout), depth, layout.stages()}, depth);
  if (!is_new) return entry->second;
  std::vector<int>& stage_of_block = stage_of_block_[layout.stages()];
  if (stage_of_block.empty())
    stage_of_block = balance_stages(loss_graph(work_, {.seq_len = work_.seq_len}), layout.stages());
  const Parts& parts = parts_of(layout);
  for (size_t block = 1; const LayerSpec& layer : work_.model.layers) {
    const auto kind = std::ranges::find(kinds_, layer) - kinds_.begin();
    entry->second[stage_of_block[block++] % depth].add(parts.kinds[kind], 1);
  }
  return entry->second;
}

double Estimator::step_s(const Layout& layout) {
  const Parts& parts = parts_of(layout);
  Part whole = parts.ends;
  std::vector<double> rank_s;
  for (const Part& rank : ranks_of(layout)) {
    whole.add(rank, 1);
    rank_s.push_back(rank.micro_batch_s);
  }
  rank_s.back() += parts.ends.micro_batch_s;
  const double slowest_s = std::ranges::max(rank_s);
  const std::array bubble_fractions = {1.0, 1.0 / layout.interleaving, 1.0 / 3};  // by schedule
  const double count = layout.micro_batches(work_.batch, {});
  const double others_s = whole.micro_batch_s - slowest_s;
  // With too few micro-batches, a schedule has nothing to fill its bubble with.
  const double latency_s =
      others_s * (layout.schedule == PipelineSchedule::zero_bubble ? 2.0 / 3 : 1);
  const double bubble_s =
      std::max(others_s * bubble_fractions.at(static_cast<size_t>(layout.schedule)),
               latency_s - (count - 1) * slowest_s);

  double gather_s = 0;
  double scatter_s = 0;
  double all_reduce_s = 0;
  double update_s = 0;
  for (const auto& [state, group] : {std::pair(whole.common, Group::dp_shard),
                                     std::pair(whole.own_experts, Group::expert_shard)}) {
    if (state.weight_bytes == 0) continue;
    const auto transfer_s = [&](const Op& collective, double bytes) {
      return whole.layers / layout.mesh.pipeline *
             costs_.transfer_s(collective, bytes / whole.layers, layout);
    };
    // Under Shard::optimizer, frozen weights are never gathered.
    const double trained_bytes = state.parameters * static_cast<double>(size_of(layout.type));
    const double gradient_bytes = state.parameters * gradient_size(layout);
    const double shards = shards_of(layout, group);
    gather_s += transfer_s(ops::AllGather{group},
                           layout.shard == Shard::all ? state.weight_bytes : trained_bytes);
    scatter_s += transfer_s(ops::ReduceScatter{group}, gradient_bytes);
    all_reduce_s += transfer_s(ops::AllReduce{Group::dp_replicate}, gradient_bytes / shards);
    update_s += state.update_s / layout.mesh.pipeline / shards;
  }
  const auto overlapped_s = [&](double compute_s, double other_s) {
    return std::max(compute_s + costs_.rates.compute_lost_to_transfers * other_s, other_s);
  };
  if (layout.shard == Shard::all)
    return count * overlapped_s(slowest_s, 2 * gather_s + scatter_s) + bubble_s + all_reduce_s +
           update_s;
  const double backward_s = slowest_s * 2 / 3;
  return (count - 1) * slowest_s + bubble_s + overlapped_s(slowest_s - backward_s, gather_s) +
         overlapped_s(backward_s, scatter_s + all_reduce_s) + update_s;
}

double Estimator::peak_bytes(const Layout& layout, int rank) {
  const Part& layers = ranks_of(layout)[rank];
  Part own = layers;
  if (layout.mesh.pipeline == 1) own.add(parts_of(layout).ends, 1);
  const int count = layout.micro_batches(work_.batch, {});
  double activations = std::min(count, layout.mesh.pipeline - rank) * layers.kept_bytes;
  if (layers.layers > 0 && layout.recompute == Recompute::block) {  // one layer is recomputed
    Layout without_recompute = layout;
    without_recompute.recompute = Recompute::none;
    activations +=
        (ranks_of(without_recompute)[rank].kept_bytes - layers.kept_bytes) / layers.layers;
  }
  double lasting = 0;
  double gradients = 0;
  for (const auto& [part, group] : {std::pair(&Part::common, Group::dp_shard),
                                    std::pair(&Part::own_experts, Group::expert_shard)}) {
    const State& state = own.*part;
    const double shards = shards_of(layout, group);
    const bool is_gathered = layout.shard == Shard::all && shards > 1;
    double held = is_gathered ? 1 / shards : 1;  // of the weights
    if (layout.offload == Offload::all) held = 0;
    if (layers.layers > 1 && is_gathered)  // two layers' weights, and one's gradient
      activations +=
          (2 * (layers.*part).weight_bytes + (layers.*part).parameters * gradient_size(layout)) /
          layers.layers;
    gradients += held * state.parameters * gradient_size(layout);
    lasting += held * state.weight_bytes +
               (layout.offload == Offload::none ? state.optimizer_bytes / shards : 0);
  }
  return lasting +
         (count > layout.stages() ? gradients + activations : std::max(gradients, activations));
}

Estimate Estimator::estimate(const Layout& layout) {
  double bytes = 0;
  for (int rank = 0; rank < layout.mesh.pipeline; ++rank)
    bytes = std::max(bytes, peak_bytes(layout, rank));
  return {.step_s = step_s(layout) * costs_.straggler_factor(layout),
          .peak_bytes = static_cast<int64_t>(std::min(bytes, 1e18)) + device_.overhead_bytes +
                        connection_bytes_of(layout, device_)};
}

}  // namespace grappe
