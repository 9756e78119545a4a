// Tries the run file's parallel degrees first, and caches each result.
#include "cluster/supervisor/planner.h"

#include "plan/plan_text.h"
#include "resolve/resume_checks.h"
#include "resolve/run_resolver.h"

namespace grappe {

namespace {

constexpr int64_t kAmpleBytes = int64_t{1} << 60;
constexpr size_t kMaxCachedPlans = 10'000;

}  // namespace

Planner::Planner(std::vector<PhaseWork> phases, int64_t step, const WorkerSetup& hardware,
                 ExactModeSettings numerics)
    : phases_(std::move(phases)), hardware_(hardware), initial_numerics_(std::move(numerics)) {
  const PhaseWork& first = phase_of_step(phases_, step + 1);
  ExactModeSettings earlier = initial_numerics_;
  for (const PhaseWork& phase : std::span(phases_).subspan(&first - phases_.data())) {
    in_phase(phase.index, [&] {
      if (!phase.config.cluster.store.endpoints.empty())
        return check_for_any_size(phase.config, phase.work);
      earlier = check_alone(phase, earlier);
    });
    if (&phase == &first) initial_numerics_ = earlier;
  }
}

ExactModeSettings Planner::check_alone(const PhaseWork& phase,
                                       const ExactModeSettings& earlier) const {
  const ClusterSection& cluster = phase.config.cluster;
  if (hardware_.workers < cluster.min_workers) {
    reject(
        "cluster.min_workers is {}, and this machine has {}. Raise --workers, or name a --store "
        "through which others can join",
        cluster.min_workers, hardware_.workers);
  }
  LayoutConstraints constraints = layout_constraints(
      phase.config, std::min(hardware_.workers, cluster.max_workers.value_or(hardware_.workers)));
  keep_earlier_choices(earlier, hardware_.backend->traits(), constraints);
  const PlanTarget target = plan_target(*hardware_.backend, limits_, constraints.workers);
  return numerics_of(choose_layout(phase.work, constraints, target).layout,
                     hardware_.backend->traits());
}

LeaderIo::Planned Planner::try_constraints(const PhaseWork& phase,
                                           const LayoutConstraints& constraints,
                                           int64_t bytes_per_worker) const {
  const bool is_alone = phase.config.cluster.store.endpoints.empty();
  const WorkerSetup hardware =
      hardware_.resized(is_alone ? constraints.workers : hardware_.workers);
  // Plans as if all workers were on one machine, each with the memory of the one that has least.
  const int64_t capped_bytes = std::min(bytes_per_worker, kAmpleBytes / constraints.workers);
  const MemoryLimits limits{.machine_bytes = (capped_bytes + 1) * constraints.workers,
                            .process_bytes = limits_.process_bytes};
  try {
    const Plan plan = choose_layout(phase.work, constraints,
                                    plan_target(*hardware.backend, limits, hardware.workers));
    const Mesh& mesh = plan.layout.mesh;
    return {.plan = encode_plan(plan),
            .choices = encode_numerics(numerics_of(plan.layout, hardware.backend->traits())),
            .tensor_ranks = mesh.tensor,
            .expert_ranks = mesh.tensor * mesh.expert};
  } catch (const InputError& error) {
    return {.objection = error.what()};
  }
}

LeaderIo::Planned Planner::plan(int64_t step, int workers, int64_t bytes_per_worker,
                                const std::string& choices, bool may_override) {
  LeaderIo::Planned planned =
      plan_phase(phase_of_step(phases_, step), workers, bytes_per_worker, choices, may_override);
  if (step > 1 || planned.plan.empty()) return planned;
  // A run does not begin on machines that could not finish it.
  LeaderIo::Planned later = planned;
  for (const PhaseWork& phase : std::span(phases_).subspan(1)) {
    later = plan_phase(phase, workers, bytes_per_worker, later.choices, may_override);
    if (later.plan.empty())
      return {.objection = fmt::format("phase {}: {}", phase.index + 1, later.objection)};
  }
  return planned;
}

LeaderIo::Planned Planner::plan_phase(const PhaseWork& phase, int workers, int64_t bytes_per_worker,
                                      const std::string& choices, bool may_override) {
  if (cache_.size() > kMaxCachedPlans) cache_.clear();
  const auto [entry, is_new] =
      cache_.try_emplace({phase.index, workers, bytes_per_worker, choices, may_override});
  LeaderIo::Planned& planned = entry->second;
  if (!is_new) return planned;

  LayoutConstraints constraints = layout_constraints(phase.config, workers);
  ParallelSection& parallel = constraints.parallel;
  const ExactModeSettings numerics = choices.empty() ? initial_numerics_ : decode_numerics(choices);
  keep_earlier_choices(numerics, hardware_.backend->traits(), constraints);
  // In exact mode the bits depend on the tensor and context degrees. Missing machines may come
  // back, so those are not changed for their sake.
  if (constraints.exact && numerics.exact && !parallel.tensor) parallel.tensor = numerics.tensor;
  if (constraints.exact && numerics.exact && !parallel.context) parallel.context = numerics.context;
  planned = try_constraints(phase, constraints, bytes_per_worker);
  if (!planned.plan.empty() || !may_override) return planned;

  parallel.pipeline.reset();
  parallel.expert.reset();
  if (!constraints.exact) {
    parallel.tensor.reset();
    parallel.context.reset();
  }
  if (parallel.sync_every == 1) parallel.shard_group.reset();
  planned = try_constraints(phase, constraints, bytes_per_worker);
  return planned;
}

}  // namespace grappe
