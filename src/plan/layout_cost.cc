// Compiles and simulates a step with few micro-batches, and extrapolates to the real count.
#include "plan/layout_cost.h"

#include <cmath>

#include "compile/passes/graph_passes.h"

namespace grappe {
namespace {

// Every rank runs the passes over the whole graph, at about this cost for each layer.
constexpr int64_t kEffortPerLayer = 40;

// A schedule repeats itself after this many micro-batches, and has filled after twice as many.
int period_of(const Layout& layout) { return std::min(layout.stages(), 2 * layout.mesh.pipeline); }

LayoutCost compile_and_simulate(const Workload& work, const Layout& layout, const Backend& backend,
                                const CostModel& costs, int64_t repeats, int64_t max_bytes) {
  LayoutCost cost;
  StepSimulator simulator(layout, costs);
  for (int stage = 0; stage < layout.mesh.pipeline; ++stage) {
    const RankPlan plan = plan_rank(work, layout, layout.rank({.pipeline = stage}), Verify::never);
    cost.memory.add_stage(plan, layout, backend, repeats);
    if (work.trains()) simulator.add(plan.programs.at(ProgramKind::train));
    for (const auto& [kind, program] : plan.programs)
      cost.effort +=
          std::ssize(program.instructions) + kEffortPerLayer * std::ssize(work.model.layers);
    if (cost.memory.peak_bytes > max_bytes) return cost;
  }
  if (work.trains()) cost.time = simulator.simulate();
  return cost;
}

}  // namespace

Workload shortened(Workload work, const Layout& layout) {
  work.batch =
      std::min(work.batch, int64_t{2} * period_of(layout) * layout.data() * layout.micro_batch);
  return work;
}

LayoutCost layout_cost(const Workload& work, const Layout& layout, const Backend& backend,
                       const CostModel& costs, int64_t max_bytes) {
  Workload sample = shortened(work, layout);
  LayoutCost cost = compile_and_simulate(sample, layout, backend, costs,
                                         ceil_div(work.batch, sample.batch), max_bytes);
  const int extra_micro_batches =
      layout.micro_batches(work.batch, {}) - layout.micro_batches(sample.batch, {});
  if (!work.trains() || extra_micro_batches == 0 || cost.memory.peak_bytes > max_bytes) return cost;

  sample.batch = std::min(work.batch, sample.batch / 2 * 3);
  sample.evaluates = false;
  sample.audits = false;
  const LayoutCost longer = compile_and_simulate(sample, layout, backend, costs, 1, INT64_MAX);
  cost.effort += longer.effort;
  const double extrapolation =
      static_cast<double>(extra_micro_batches) / std::min(extra_micro_batches, period_of(layout));
  for (double StepTime::*part :
       {&StepTime::compute_s, &StepTime::bubble_s, &StepTime::exposed_s, &StepTime::experts_s})
    cost.time.*part = std::max(0.0, std::lerp(cost.time.*part, longer.time.*part, extrapolation));
  return cost;
}

ModelFlops::ModelFlops(const Workload& work) {
  Graph graph = loss_graph(work, {.sequences = 1, .seq_len = work.seq_len});
  differentiate(graph, parameter_groups(work, DType::f32));
  const auto length = static_cast<double>(work.seq_len);
  for (const Node& node : graph.nodes) {
    const double flops = graph.flops(node);
    if (node.op.is_attention()) {
      per_attended_key += flops / (length * length / 2);
    } else {
      (node.block + 1 == graph.blocks ? per_target : per_token) += flops / length;
    }
  }
}

double ModelFlops::of_whole_sequence(int64_t seq_len) const {
  const auto length = static_cast<double>(seq_len);
  return of(length, length, length * length / 2);
}

}  // namespace grappe
