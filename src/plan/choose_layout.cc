#include "plan/choose_layout.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "models/decoder.h"
#include "plan/sketch.h"

namespace grappe {
namespace {

// Counted in instructions and not in seconds, so that the choice is the same on any machine.
constexpr int64_t kEffortForPlainest = 200'000;
constexpr int64_t kEffortToChoose = 1'500'000;
constexpr int64_t kEffortToSurvey = 2'500'000;
constexpr size_t kMostSurveyed = 16;
constexpr int kLeanestTried = 8;

// A smaller gain is within the prices' error.
bool is_clearly_quicker(double step_s, double than_s) { return step_s * 1.02 + 0.005 < than_s; }

class LayoutSearch {
 public:
  LayoutSearch(const Workload& work, const LayoutWishes& wishes, const Site& site)
      : work_(work), site_(site), device_(site.backend.traits()) {
    Sketcher sketcher(work, device_, site.prices);
    const auto fits_in_memory = [&](const LayoutWishes& others) {
      try {
        LayoutSearch(work, others, site).first_that_fits();
        return true;
      } catch (const InputError&) {
        return false;
      }
    };
    for (const Layout& layout : candidate_layouts(work, wishes, device_, fits_in_memory))
      candidates_.push_back({layout, work.trains ? sketcher.sketch(layout) : Sketch()});
  }

  Plan choose() {
    Plan best = first_that_fits();
    if (!work_.trains) return best;
    const int64_t most_effort = std::max(kEffortToChoose, effort_ + kEffortToChoose / 2);
    for (Candidate* other : in_order_of(&Sketch::step_s)) {
      if (!is_clearly_quicker(other->sketch.step_s, best.time.step_s()) || effort_ > most_effort)
        break;
      if (!learns_alike(other->layout, best.layout) ||
          !is_clearly_quicker(corrected(*other).step_s, best.time.step_s()) || !fits(*other))
        continue;
      const Plan& plan = plan_of(*other);
      const bool is_as_safe = (plan.has_room_for_copy || !best.has_room_for_copy) &&
                              (plan.takes_snapshots || !best.takes_snapshots);
      if (is_as_safe && is_clearly_quicker(plan.time.step_s(), best.time.step_s())) best = plan;
    }
    return best;
  }

  std::vector<Plan> survey() {
    const auto kind_of = [](const Layout& layout) {
      return std::tuple(layout.tensor, layout.pipeline, layout.schedule, layout.shard,
                        layout.recompute);
    };
    std::vector plans = {choose()};
    std::set kinds = {kind_of(plans[0].layout)};
    for (Candidate* other : in_order_of(&Sketch::step_s)) {
      if (plans.size() == kMostSurveyed) break;
      if (other->layout.data() > std::max<int64_t>(work_.batch, plans[0].layout.data())) continue;
      const bool is_affordable = other->plan || effort_ < kEffortToSurvey;
      if (!is_affordable || kinds.contains(kind_of(other->layout)) || !fits(*other)) continue;
      kinds.insert(kind_of(other->layout));
      plans.push_back(plan_of(*other));
    }
    return plans;
  }

 private:
  struct Candidate {
    Layout layout;
    Sketch sketch;
    std::optional<Plan> plan{};
  };

  // Layouts that differ only in the size of their shard groups are sketched with about one error.
  using Family = std::tuple<int, int, PipelineSchedule, Recompute, int, bool>;
  static Family family_of(const Layout& layout) {
    return {layout.tensor,    layout.pipeline,    layout.schedule,
            layout.recompute, layout.micro_batch, layout.shard == Shard::all};
  }

  Sketch corrected(const Candidate& candidate) {
    const Sketch& error = errors_[family_of(candidate.layout)];
    constexpr double kTrust = 0.9;
    return {candidate.sketch.step_s + kTrust * error.step_s,
            candidate.sketch.peak_bytes +
                static_cast<int64_t>(kTrust * static_cast<double>(error.peak_bytes))};
  }

  static bool learns_alike(const Layout& a, const Layout& b) {
    return (!a.exact || (a.tensor == b.tensor && a.micro_batch == b.micro_batch)) &&
           (!a.apart || a.replicas == b.replicas);
  }

  template <class Value>
  std::vector<Candidate*> in_order_of(Value Sketch::*key) {
    std::vector<Candidate*> order;
    order.reserve(candidates_.size());
    for (Candidate& candidate : candidates_) order.push_back(&candidate);
    std::ranges::stable_sort(order, {}, [&](const Candidate* each) { return each->sketch.*key; });
    return order;
  }

  const Plan& plan_of(Candidate& candidate) {
    if (candidate.plan) return *candidate.plan;
    const Layout& layout = candidate.layout;
    const auto [memory, time, effort] = price_layout(
        work_, layout, site_.backend, site_.prices,
        device_.memory_bytes > 0 ? device_.usable_bytes() : site_.limits.process_bytes);
    effort_ += effort;
    errors_[family_of(layout)] = {std::max(0.0, time.step_s() - candidate.sketch.step_s),
                                  memory.peak_bytes - candidate.sketch.peak_bytes};
    return candidate.plan.emplace(Plan{
        layout, memory, memory.fits_with_copy(site_.limits, device_),
        layout.workers() > 1 &&
            memory.fits_with_snapshots(site_.limits, device_, layout.apart ? 1 : layout.replicas),
        true, time});
  }

  bool fits(Candidate& candidate) {
    const Layout& layout = candidate.layout;
    const int64_t bytes = std::min(corrected(candidate).peak_bytes, INT64_MAX / layout.workers());
    // The other ranks of its pipeline may need far less.
    const MemoryNeed least{0, bytes, bytes * layout.tensor * layout.data()};
    return (candidate.plan || least.fits(site_.limits, device_)) &&
           plan_of(candidate).memory.fits(site_.limits, device_);
  }

  // The plainest; or where that is too dear to find, the quickest or the leanest.
  Plan first_that_fits() {
    for (Candidate& candidate : candidates_) {
      if (work_.trains && !candidate.layout.exact && effort_ > kEffortForPlainest) break;
      if (fits(candidate)) return plan_of(candidate);
    }
    for (Candidate* candidate : in_order_of(&Sketch::step_s)) {
      if (effort_ > kEffortToChoose) break;
      if (fits(*candidate)) return plan_of(*candidate);
    }
    const Plan* leanest = nullptr;
    int tried = 0;
    for (Candidate* candidate : in_order_of(&Sketch::peak_bytes)) {
      if (!candidate->plan &&
          (++tried > kLeanestTried || (leanest != nullptr && effort_ > kEffortToSurvey)))
        continue;
      const Plan& plan = plan_of(*candidate);
      if (plan.memory.fits(site_.limits, device_)) return plan;
      if (leanest == nullptr || plan.memory.peak_bytes < leanest->memory.peak_bytes)
        leanest = &plan;
    }
    reject_size(leanest != nullptr ? *leanest : plan_of(candidates_.front()));
  }

  [[noreturn]] void reject_size(const Plan& leanest) const {
    reject(
        "the model ({} parameters) does not fit in memory. The leanest layout allowed ({}) {}. "
        "Use a smaller model, shorter sequences or more memory{}",
        format_count(static_cast<double>(build_decoder(work_.model, {}).parameter_count())),
        leanest.layout.describe(), leanest.memory.describe_shortfall(site_.limits, device_),
        work_.trains ? ", or leave train.micro_batch and [parallel] on \"auto\" with more --workers"
                     : "");
  }

  const Workload& work_;
  const Site& site_;
  DeviceTraits device_;
  std::vector<Candidate> candidates_;
  std::map<Family, Sketch> errors_;
  int64_t effort_ = 0;
};

// A pipeline holds more activations with each further micro-batch, until it is full.
bool fits_when_full(Workload work, const Layout& layout, const Site& site) {
  const int64_t batch = std::exchange(work.batch, INT64_MAX);
  work = shortened(work, layout);
  return layout.pipeline == 1 || layout.data() == 1 || batch >= work.batch ||
         price_layout(work, layout, site.backend, site.prices)
             .memory.fits(site.limits, site.backend.traits());
}

}  // namespace

Site site_of(const Backend& backend, const MemoryLimits& limits, int workers_per_node) {
  return {backend, limits, {nominal_rates(backend.traits(), workers_per_node)}};
}

Plan choose_layout(const Workload& work, const LayoutWishes& wishes, const Site& site) {
  Plan plan = LayoutSearch(work, wishes, site).choose();
  check_for_deadlock(work, plan.layout);
  plan.has_room_for_more_work = fits_when_full(work, plan.layout, site);
  return plan;
}

std::vector<Plan> survey_layouts(const Workload& work, const LayoutWishes& wishes,
                                 const Site& site) {
  return LayoutSearch(work, wishes, site).survey();
}

}  // namespace grappe
