// Ranks the candidates by a cheap estimate, and compiles only the promising ones.
#include "plan/choose_layout.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "plan/estimate.h"
#include "plan/leaner_work.h"

namespace grappe {
namespace {

// Search budgets. They count compiled instructions, not seconds, so that every machine makes the
// same choice.
constexpr int64_t kEffortForSimplest = 200'000;
constexpr int64_t kEffortToChoose = 1'500'000;
constexpr int64_t kEffortToSurvey = 2'500'000;
constexpr size_t kMaxSurveyed = 16;
constexpr int kLeanestTried = 8;

// A smaller gain is within the cost model's error.
bool is_clearly_faster(double step_s, double than_s) { return step_s * 1.02 + 0.005 < than_s; }

class TooLargeError : public InputError {
 public:
  using InputError::InputError;
};

class LayoutSearch {
 public:
  LayoutSearch(const Workload& work, const LayoutConstraints& constraints, const PlanTarget& target)
      : work_(work), target_(target), device_(target.backend.traits()) {
    Estimator estimator(work, device_, target.costs);
    const auto fits_in_memory = [&](const LayoutConstraints& others) {
      try {
        LayoutSearch(work, others, target).first_that_fits();
        return true;
      } catch (const InputError&) {
        return false;
      }
    };
    for (const Layout& layout : candidate_layouts(work, constraints, device_, fits_in_memory))
      candidates_.push_back({layout, work.trains() ? estimator.estimate(layout) : Estimate()});
  }

  Plan choose() {
    Plan best = first_that_fits();
    if (!work_.trains()) return best;
    const int64_t max_effort = std::max(kEffortToChoose, effort_ + kEffortToChoose / 2);
    for (Candidate* other : sorted_by(&Estimate::step_s)) {
      if (!is_clearly_faster(other->estimate.step_s, best.time.step_s()) || effort_ > max_effort)
        break;
      if (!gives_same_result(other->layout, best.layout)) continue;
      if (!is_clearly_faster(corrected(*other).step_s, best.time.step_s())) continue;
      if (!fits(*other)) continue;
      const Plan& plan = plan_of(*other);
      const bool is_as_safe = (plan.has_room_for_snapshot || !best.has_room_for_snapshot) &&
                              (plan.takes_snapshots || !best.takes_snapshots);
      if (is_as_safe && is_clearly_faster(plan.time.step_s(), best.time.step_s())) best = plan;
    }
    return best;
  }

  std::vector<Plan> survey() {
    const auto kind_of = [](const Layout& layout) {
      return std::tuple(layout.mesh.tensor, layout.mesh.pipeline, layout.mesh.context,
                        layout.mesh.expert, layout.schedule, layout.shard, layout.recompute);
    };
    std::vector plans = {choose()};
    std::set kinds = {kind_of(plans[0].layout)};
    for (Candidate* other : sorted_by(&Estimate::step_s)) {
      if (plans.size() == kMaxSurveyed) break;
      if (other->layout.data() > std::max<int64_t>(work_.batch, plans[0].layout.data())) continue;
      const bool is_affordable = other->plan || effort_ < kEffortToSurvey;
      if (!is_affordable || kinds.contains(kind_of(other->layout)) || !fits(*other)) continue;
      kinds.insert(kind_of(other->layout));
      plans.push_back(plan_of(*other));
    }
    return plans;
  }

  // Returns the simplest layout that fits, or if that is too expensive to find, the fastest.
  const Plan* likely_fit() {
    for (Candidate& candidate : candidates_) {
      if (work_.trains() && !candidate.layout.exact && effort_ > kEffortForSimplest) break;
      if (fits(candidate)) return &plan_of(candidate);
    }
    for (Candidate* candidate : sorted_by(&Estimate::step_s)) {
      if (effort_ > kEffortToChoose) break;
      if (fits(*candidate)) return &plan_of(*candidate);
    }
    return nullptr;
  }

 private:
  struct Candidate {
    Layout layout;
    Estimate estimate;
    std::optional<Plan> plan{};
  };

  // Layouts that differ only in the size of their shard groups have about the same estimation
  // error.
  using LayoutClass = std::tuple<int, int, int, int, PipelineSchedule, int, Recompute, int, bool>;
  static LayoutClass class_of(const Layout& layout) {
    return {layout.mesh.tensor, layout.mesh.pipeline, layout.mesh.context,
            layout.mesh.expert, layout.schedule,      layout.stages(),
            layout.recompute,   layout.micro_batch,   layout.shard == Shard::all};
  }

  // The estimate, adjusted by the error of the last compiled layout of its class.
  Estimate corrected(const Candidate& candidate) {
    const Estimate& error = errors_[class_of(candidate.layout)];
    constexpr double kCorrectionWeight = 0.9;
    return {.step_s = candidate.estimate.step_s + kCorrectionWeight * error.step_s,
            .peak_bytes =
                candidate.estimate.peak_bytes +
                static_cast<int64_t>(kCorrectionWeight * static_cast<double>(error.peak_bytes))};
  }

  static bool gives_same_result(const Layout& a, const Layout& b) {
    const bool has_same_bits = a.mesh.tensor == b.mesh.tensor && a.mesh.context == b.mesh.context &&
                               a.micro_batch == b.micro_batch;
    return (!a.exact || has_same_bits) && a.mesh.diloco == b.mesh.diloco;
  }

  template <class Value>
  std::vector<Candidate*> sorted_by(Value Estimate::*key) {
    std::vector<Candidate*> order;
    order.reserve(candidates_.size());
    for (Candidate& candidate : candidates_) order.push_back(&candidate);
    std::ranges::stable_sort(order, {}, [&](const Candidate* each) { return each->estimate.*key; });
    return order;
  }

  const Plan& plan_of(Candidate& candidate) {
    if (candidate.plan) return *candidate.plan;
    const Layout& layout = candidate.layout;
    const int64_t max_bytes =
        device_.memory_bytes > 0 ? device_.usable_bytes() : target_.limits.process_bytes;
    const auto [memory, time, effort] =
        layout_cost(work_, layout, target_.backend, target_.costs, max_bytes);
    effort_ += effort;
    errors_[class_of(layout)] = {std::max(0.0, time.step_s() - candidate.estimate.step_s),
                                 memory.peak_bytes - candidate.estimate.peak_bytes};
    const bool has_room_for_snapshots =
        memory.fits_with_snapshots(target_.limits, device_, layout.mesh.dp_replicate);
    return candidate.plan.emplace(
        Plan{.layout = layout,
             .memory = memory,
             .has_room_for_snapshot = memory.fits_with_one_snapshot(target_.limits, device_),
             .takes_snapshots = layout.workers() > 1 && has_room_for_snapshots,
             .has_room_for_more_work = true,
             .time = time});
  }

  bool fits(Candidate& candidate) {
    const Layout& layout = candidate.layout;
    const int64_t bytes = std::min(corrected(candidate).peak_bytes, INT64_MAX / layout.workers());
    // The other ranks of its pipeline may need far less.
    const MemoryNeed lower_bound{
        .peak_bytes = bytes, .machine_bytes = bytes * (layout.workers() / layout.mesh.pipeline)};
    return (candidate.plan || lower_bound.fits(target_.limits, device_)) &&
           plan_of(candidate).memory.fits(target_.limits, device_);
  }

  // Where no likely layout fits, it tries those that need the least memory.
  Plan first_that_fits() {
    if (const Plan* plan = likely_fit()) return *plan;
    const Plan* leanest = nullptr;
    int tried = 0;
    for (Candidate* candidate : sorted_by(&Estimate::peak_bytes)) {
      if (!candidate->plan) {
        ++tried;
        const bool is_over_budget = leanest != nullptr && effort_ > kEffortToSurvey;
        if (tried > kLeanestTried || is_over_budget) continue;
      }
      const Plan& plan = plan_of(*candidate);
      if (plan.memory.fits(target_.limits, device_)) return plan;
      if (leanest == nullptr || plan.memory.peak_bytes < leanest->memory.peak_bytes)
        leanest = &plan;
    }
    reject_size(leanest != nullptr ? *leanest : plan_of(candidates_.front()));
  }

  [[noreturn]] void reject_size(const Plan& leanest) const {
    throw TooLargeError(fmt::format(
        "the model ({} parameters) does not fit in memory. The leanest layout allowed ({}) {}",
        format_count(static_cast<double>(work_.model.parameter_count())), leanest.layout.describe(),
        leanest.memory.describe_shortfall(target_.limits, device_)));
  }

  const Workload& work_;
  const PlanTarget& target_;
  DeviceTraits device_;
  std::vector<Candidate> candidates_;
  std::map<LayoutClass, Estimate> errors_;
  int64_t effort_ = 0;
};

// The offloads that can save memory beyond `least`, in the order of their cost.
std::vector<Offload> offloads_beyond(Offload least, const Workload& work,
                                     const PlanTarget& target) {
  if (!work.trains() || target.backend.traits().memory_bytes == 0) return {};
  std::vector offloads = {Offload::optimizer, Offload::all};
  std::erase_if(offloads, [&](Offload offload) { return offload <= least; });
  return offloads;
}

bool likely_fits(const Workload& work, const LayoutConstraints& constraints,
                 const PlanTarget& target) {
  try {
    return LayoutSearch(work, constraints, target).likely_fit() != nullptr;
  } catch (const InputError&) {
    return false;
  }
}

// Calls `use` with a search, and offloads state only if nothing fits without.
template <class Use>
auto search_layouts(const Workload& work, const LayoutConstraints& constraints,
                    const PlanTarget& target, const Use& use) {
  std::vector offloads = {constraints.parallel.offload.value_or(Offload::none)};
  if (!constraints.parallel.offload)
    std::ranges::copy(offloads_beyond(Offload::none, work, target), std::back_inserter(offloads));
  std::string shortfall;
  for (LayoutConstraints fixed = constraints; const Offload offload : offloads) {
    fixed.parallel.offload = offload;
    try {
      return use(LayoutSearch(work, fixed, target));
    } catch (const TooLargeError& error) {
      shortfall = error.what();
    }
  }
  std::vector<std::string> remedies = leaner_settings_that_fit(work, constraints, target);
  for (LayoutConstraints fixed = constraints;
       const Offload offload : offloads_beyond(offloads.back(), work, target)) {
    fixed.parallel.offload = offload;
    if (!likely_fits(work, fixed, target)) continue;
    remedies.push_back(fmt::format("parallel.offload = \"{}\"", name_of(offload)));
    break;
  }
  if (!remedies.empty()) shortfall += ". It fits with " + join(remedies, ", or with ");
  reject("{}. {} a smaller model, shorter sequences or more memory{}", shortfall,
         remedies.empty() ? "Use" : "Or else use",
         work.trains()
             ? ", or leave train.micro_batch and [parallel] on \"auto\" with more --workers"
             : "");
}

// A pipeline holds more activations with each further micro-batch, until it is full.
bool fits_when_full(Workload work, const Layout& layout, const PlanTarget& target) {
  const int64_t batch = work.batch;
  work.batch = INT64_MAX;
  work = shortened(work, layout);
  if (layout.mesh.pipeline == 1 || layout.data() == 1 || batch >= work.batch) return true;
  return layout_cost(work, layout, target.backend, target.costs)
      .memory.fits(target.limits, target.backend.traits());
}

}  // namespace

PlanTarget plan_target(const Backend& backend, const MemoryLimits& limits,
                       int workers_per_machine) {
  return {.backend = backend,
          .limits = limits,
          .costs = {.rates = nominal_rates(backend.traits(), workers_per_machine)}};
}

Plan choose_layout(const Workload& work, const LayoutConstraints& constraints,
                   const PlanTarget& target) {
  Plan plan = search_layouts(work, constraints, target,
                             [](LayoutSearch search) { return search.choose(); });
  check_for_deadlock(work, plan.layout);
  plan.has_room_for_more_work = fits_when_full(work, plan.layout, target);
  return plan;
}

std::vector<Plan> survey_layouts(const Workload& work, const LayoutConstraints& constraints,
                                 const PlanTarget& target) {
  return search_layouts(work, constraints, target,
                        [](LayoutSearch search) { return search.survey(); });
}

std::vector<std::string> leaner_settings_that_fit(const Workload& work,
                                                  const LayoutConstraints& constraints,
                                                  const PlanTarget& target) {
  std::vector<std::string> found;
  for (const std::vector<LeanerWork>& kind : leaner_work(work)) {
    const auto mildest = std::ranges::find_if(kind, [&](const LeanerWork& other) {
      return likely_fits(other.work, constraints, target);
    });
    if (mildest != kind.end()) found.push_back(mildest->settings);
  }
  return found;
}

}  // namespace grappe
