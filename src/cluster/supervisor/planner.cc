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

Planner::Planner(const RunConfig& config, Workload work, const WorkerSetup& hardware,
                 ExactModeSettings numerics)
    : config_(config),
      work_(std::move(work)),
      hardware_(hardware),
      initial_numerics_(std::move(numerics)) {
  const ClusterSection& cluster = config.cluster;
  if (!cluster.store.endpoints.empty()) {
    check_for_any_size(config, work_);
    return;
  }
  if (hardware.workers < cluster.min_workers) {
    reject(
        "cluster.min_workers is {}, and this machine has {}. Raise --workers, or name a --store "
        "through which others can join",
        cluster.min_workers, hardware.workers);
  }
  LayoutConstraints constraints = layout_constraints(
      config, std::min(hardware.workers, cluster.max_workers.value_or(hardware.workers)));
  keep_earlier_choices(initial_numerics_, hardware.backend->traits(), constraints);
  const PlanTarget target = plan_target(*hardware.backend, limits_, constraints.workers);
  const Layout layout = choose_layout(work_, constraints, target).layout;
  initial_numerics_ = numerics_of(layout, hardware.backend->traits());
}

LeaderIo::Planned Planner::try_constraints(const LayoutConstraints& constraints,
                                           int64_t bytes_per_worker) const {
  const bool is_alone = config_.cluster.store.endpoints.empty();
  const WorkerSetup hardware =
      hardware_.resized(is_alone ? constraints.workers : hardware_.workers);
  // Plans as if all workers were on one machine, each with the memory of the one that has least.
  const int64_t capped_bytes = std::min(bytes_per_worker, kAmpleBytes / constraints.workers);
  const MemoryLimits limits{.machine_bytes = (capped_bytes + 1) * constraints.workers,
                            .process_bytes = limits_.process_bytes};
  try {
    const Plan plan =
        choose_layout(work_, constraints, plan_target(*hardware.backend, limits, hardware.workers));
    const Mesh& mesh = plan.layout.mesh;
    return {.plan = encode_plan(plan),
            .choices = encode_numerics(numerics_of(plan.layout, hardware.backend->traits())),
            .tensor_ranks = mesh.tensor,
            .expert_ranks = mesh.tensor * mesh.expert};
  } catch (const InputError& error) {
    return {.objection = error.what()};
  }
}

LeaderIo::Planned Planner::plan(int workers, int64_t bytes_per_worker, const std::string& choices,
                                bool may_override) {
  if (cache_.size() > kMaxCachedPlans) cache_.clear();
  const auto [entry, is_new] =
      cache_.try_emplace({workers, bytes_per_worker, choices, may_override});
  LeaderIo::Planned& planned = entry->second;
  if (!is_new) return planned;

  LayoutConstraints constraints = layout_constraints(config_, workers);
  ParallelSection& parallel = constraints.parallel;
  const ExactModeSettings numerics = choices.empty() ? initial_numerics_ : decode_numerics(choices);
  keep_earlier_choices(numerics, hardware_.backend->traits(), constraints);
  // In exact mode the bits depend on the tensor and context degrees. Missing machines may come
  // back, so those are not changed for their sake.
  if (constraints.exact && numerics.exact && !parallel.tensor) parallel.tensor = numerics.tensor;
  if (constraints.exact && numerics.exact && !parallel.context) parallel.context = numerics.context;
  planned = try_constraints(constraints, bytes_per_worker);
  if (!planned.plan.empty() || !may_override) return planned;

  parallel.pipeline.reset();
  parallel.expert.reset();
  if (!constraints.exact) {
    parallel.tensor.reset();
    parallel.context.reset();
  }
  if (parallel.sync_every == 1) parallel.shard_group.reset();
  planned = try_constraints(constraints, bytes_per_worker);
  return planned;
}

}  // namespace grappe
