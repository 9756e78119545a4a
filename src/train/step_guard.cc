// Recomputes a suspicious step, to tell an anomaly in the data from a device's error.
#include "train/step_guard.h"

#include <algorithm>

#include "base/text.h"

namespace grappe {
namespace {

constexpr int kMaxRecomputations = 3;
constexpr size_t kMaxNamedSuspects = 8;

// Outside exact mode, a different order of summation changes the last digits.
bool are_alike(const GradientStats& a, const GradientStats& b) {
  const auto is_near = [](double x, double y) { return std::abs(x - y) <= 0.02 * std::abs(y); };
  if (!a.is_finite || !b.is_finite) return a.is_finite == b.is_finite;
  return is_near(a.loss_sum, b.loss_sum) && is_near(a.norm, b.norm);
}

}  // namespace

StepGuard::StepGuard(const ResolvedRun& run, Worker& worker, const WorkerEnvironment& environment,
                     BatchReader& reader, HealthReporter& reporter)
    : policy_(run.config.health),
      batch_(run.config.train.batch),
      metrics_file_(run.directory.metrics_file()),
      worker_(worker),
      environment_(environment),
      reader_(reader),
      reporter_(reporter),
      auditor_(worker, environment),
      spike_detector_(policy_.spike) {
  if (!auditor_.can_compare()) return;
  // A lone micro-batch passes through a pipeline's stages one after another.
  const Layout& layout = worker.layout();
  const double step_over_audit =
      (layout.micro_batches(batch_, {}) + layout.mesh.pipeline - 1.0) / layout.mesh.pipeline;
  audit_every_ = std::llround(std::clamp(1 / (policy_.audit * step_over_audit), 1.0, 1e15));
}

void StepGuard::start(int64_t step, RunLog* log) {
  log_ = log;
  audited_step_ = step;
  if (step == 0) return;
  // Rank 0 broadcasts each recent step's loss and gradient norm. A loss of -1 marks a skipped step.
  std::array<int64_t, 2 * SpikeDetector::kSteps + 1> words{};
  int64_t& count = words.back();
  if (log != nullptr) {
    for (const Json& line : last_steps(metrics_file_, SpikeDetector::kSteps)) {
      const double loss = member(line, "skipped") == true ? -1.0 : member_or(line, "loss", 0.0);
      words.at(2 * count) = std::bit_cast<int64_t>(loss);
      words.at(2 * count + 1) = std::bit_cast<int64_t>(member_or(line, "grad_norm", 0.0));
      ++count;
    }
  }
  worker_.everyone().sum(words);
  for (int64_t i = 0; i < count; ++i) {
    const auto loss = std::bit_cast<double>(words.at(2 * i));
    spike_detector_.add({.loss = loss,
                         .grad_norm = std::bit_cast<double>(words.at(2 * i + 1)),
                         .is_skipped = loss < 0});
  }
}

bool StepGuard::looks_wrong(const GradientStats& gradients) const {
  return !gradients.is_finite || spike_detector_.is_spike(loss_of(gradients), gradients.norm);
}

StepGuard::StepDecision StepGuard::review(int64_t step, const GradientStats& gradients,
                                          TargetCounts targets) {
  targets_ = targets;
  StepDecision decision = looks_wrong(gradients) ? apply_policy(step, recompute(step, gradients))
                                                 : StepDecision{gradients};
  spike_detector_.add({.loss = loss_of(decision.gradients),
                       .grad_norm = decision.gradients.norm,
                       .is_skipped = decision.action == StepPolicy::skip});
  return decision;
}

// An anomaly that the data causes gives the same result on any worker, and at any time.
GradientStats StepGuard::recompute(int64_t step, GradientStats first) {
  if (auditor_.can_compare()) {
    throw_on_corruption(step, auditor_.compare(reader_.sample(step)));
  } else if (policy_.self_test) {
    throw_on_corruption(step, auditor_.self_test());
  }
  GradientStats before = first;
  for (int attempt = 1; attempt <= kMaxRecomputations; ++attempt) {
    environment_.heartbeat->waiting([&] { reader_.read(step, attempt % 2 == 1); });
    start_gradients(worker_, reader_.last(), reader_.sequences(), targets_.of_replica);
    const GradientStats again = await_gradients(worker_);
    const bool repeats = are_alike(again, before);
    before = again;
    if (!repeats) continue;
    if (attempt > 1) log_anomaly(step, first, "hardware", StepPolicy::apply);
    environment_.heartbeat->waiting([&] { reader_.read(step + 1); });
    return again;
  }
  throw_on_corruption(step, {"the result changes each time that it is computed"});
  return before;
}

StepGuard::StepDecision StepGuard::apply_policy(int64_t step, const GradientStats& gradients) {
  if (!looks_wrong(gradients)) return {gradients};
  StepDecision decision{gradients, gradients.is_finite ? policy_.on_spike : policy_.on_non_finite};
  if (gradients.is_finite) {
    decision.problem = fmt::format("step {} {}", step, symptom_of(gradients));
  } else {
    decision.problem =
        fmt::format("the loss or the gradient of step {} is not finite{}", step,
                    worker_.layout().exact ? ", or beyond the range of exact mode" : "");
  }
  decision.remedy =
      fmt::format("set health.on_{} = \"skip\"", gradients.is_finite ? "spike" : "non_finite");
  if (decision.action == StepPolicy::skip &&
      spike_detector_.skips_in_a_row() >= policy_.max_skips) {
    decision.action = StepPolicy::stop;
    decision.remedy = "look at the data of these steps";
    decision.problem += fmt::format(", after {} in a row, the most that health.max_skips allows",
                                    count_of(policy_.max_skips, "skip"));
  }
  log_anomaly(step, gradients, "data", decision.action);
  return decision;
}

void StepGuard::log_anomaly(int64_t step, const GradientStats& gradients, std::string_view cause,
                            StepPolicy action) {
  if (log_ == nullptr) return;
  const bool is_hardware = cause == "hardware";
  Json details = {
      {"step", step}, {"cause", cause}, {"action", is_hardware ? "recompute" : name_of(action)}};
  if (gradients.is_finite) {
    details["loss"] = loss_of(gradients);
    details["grad_norm"] = gradients.norm;
  }
  worker_.heartbeat().waiting(
      [&] { log_->add_event(gradients.is_finite ? "spike" : "non_finite", details); });
  if (action == StepPolicy::stop) return;
  const char* outcome = "is the same, and is applied";
  if (is_hardware) {
    outcome = "differs, so a device made a passing error";
  } else if (action == StepPolicy::skip) {
    outcome = "is the same, and is skipped";
  }
  note("warning: step {} {}; computed again it {}", step, symptom_of(gradients), outcome);
}

std::string StepGuard::symptom_of(const GradientStats& gradients) const {
  if (!gradients.is_finite) return "is not finite";
  return fmt::format("is a spike, with a loss of {:.4g} and a gradient norm of {:.4g}",
                     loss_of(gradients), gradients.norm);
}

bool StepGuard::wants_audit(int64_t step) const {
  return audit_every_ > 0 && step / audit_every_ > audited_step_ / audit_every_ &&
         since_audit_.seconds() * policy_.audit >= audit_cost_s_;
}

bool StepGuard::audit(int64_t step) {
  if (!auditor_.can_compare()) return false;
  since_audit_ = {};
  worker_.gather_weights();
  throw_on_corruption(
      step,
      auditor_.compare(environment_.heartbeat->waiting([&] { return reader_.sample(step); })));
  audit_cost_s_ = since_audit_.seconds();
  audited_step_ = step;
  return true;
}

void StepGuard::throw_on_corruption(int64_t step, const AuditResult& result) {
  if (result.finding.empty()) return;
  std::vector<std::string> names;
  for (const int rank : result.suspects) {
    if (names.size() < kMaxNamedSuspects) names.push_back(reporter_.name_of_worker(rank));
  }
  std::string message = fmt::format("at step {} {}", step, result.finding);
  if (result.is_proven && std::ranges::count(result.suspects, worker_.rank()) > 0)
    reporter_.report_faulty_device("it computes wrongly: " + message);
  if (log_ != nullptr) {
    log_->add_event("corruption", {{"step", step},
                                   {"reason", result.finding},
                                   {result.is_proven ? "culprits" : "suspects", result.suspects}});
  }
  if (result.is_proven) {
    message = fmt::format("{} computed wrongly: {}", join(names, ", "), message);
  } else {
    message = fmt::format("{}{}, and no faulty device could be found", message,
                          names.empty() ? "" : " among " + join(names, ", "));
  }
  try {
    environment_.heartbeat->waiting(environment_.exit_barrier);
  } catch (const PeerError&) {  // the corruption is reported even if a peer is lost
    throw CorruptionError(message);
  }
  throw CorruptionError(message);
}

}  // namespace grappe
