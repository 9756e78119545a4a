#include "cluster/supervisor/planner.h"

#include "plan/plan_text.h"
#include "resolve/resume_checks.h"
#include "resolve/run_resolver.h"

namespace grappe {

namespace {

constexpr int64_t kAmpleBytes = int64_t{1} << 60;
constexpr size_t kMaxKnownPlans = 10'000;

}  // namespace

Planner::Planner(const RunConfig& config, Workload work, const Hardware& hardware,
                 Numerics numerics)
    : config_(config),
      work_(std::move(work)),
      hardware_(hardware),
      first_choices_(std::move(numerics)) {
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
  keep_exact_choices(first_choices_, constraints);
  first_choices_ =
      numerics_of(choose_layout(work_, constraints,
                                plan_target(*hardware.backend, limits_, constraints.workers))
                      .layout,
                  hardware.backend->traits());
}

LeaderIo::Planned Planner::try_constraints(const LayoutConstraints& constraints,
                                           int64_t bytes_per_worker) const {
  const bool is_alone = config_.cluster.store.endpoints.empty();
  const Hardware hardware = hardware_.resized(is_alone ? constraints.workers : hardware_.workers);
  // As if all workers were on one machine, each with what the poorest has.
  const MemoryLimits limits{
      (std::min(bytes_per_worker, kAmpleBytes / constraints.workers) + 1) * constraints.workers,
      limits_.process_bytes};
  try {
    const Plan plan =
        choose_layout(work_, constraints, plan_target(*hardware.backend, limits, hardware.workers));
    return {encode_plan(plan),
            encode_numerics(numerics_of(plan.layout, hardware.backend->traits()))};
  } catch (const InputError& error) {
    return {.objection = error.what()};
  }
}

LeaderIo::Planned Planner::plan(int workers, int64_t bytes_per_worker, const std::string& choices,
                                bool may_stray) {
  if (known_.size() > kMaxKnownPlans) known_.clear();
  const auto [known, is_new] = known_.try_emplace({workers, bytes_per_worker, choices, may_stray});
  LeaderIo::Planned& planned = known->second;
  if (!is_new) return planned;

  LayoutConstraints constraints = layout_constraints(config_, workers);
  ParallelSection& parallel = constraints.parallel;
  const Numerics numerics = choices.empty() ? first_choices_ : decode_numerics(choices);
  keep_exact_choices(numerics, constraints);
  // Machines that are away may come back, so the bits are not given up for their sake.
  if (constraints.exact && numerics.exact && !parallel.tensor) parallel.tensor = numerics.tensor;
  planned = try_constraints(constraints, bytes_per_worker);
  if (!planned.plan.empty() || !may_stray) return planned;

  parallel.pipeline.reset();
  if (!constraints.exact) parallel.tensor.reset();
  if (parallel.sync_every == 1) parallel.shard_group.reset();
  return planned = try_constraints(constraints, bytes_per_worker);
}

}  // namespace grappe
