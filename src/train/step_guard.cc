#include "train/step_guard.h"

#include <algorithm>

#include "base/text.h"

namespace grappe {
namespace {

constexpr int kMaxRecomputations = 3;
constexpr size_t kMaxNamedSuspects = 8;

// Outside exact mode, another order of sums moves the last digits.
bool are_alike(const Gradients& a, const Gradients& b) {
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
      watch_(policy_.spike) {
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
  // Rank 0 tells the others, as each step's loss and norm. A skipped one has a loss of -1.
  std::array<int64_t, 2 * SpikeDetector::kSteps + 1> words{};
  int64_t& count = words.back();
  for (const Json& line :
       log != nullptr ? last_steps(metrics_file_, SpikeDetector::kSteps) : std::vector<Json>()) {
    words.at(2 * count) = std::bit_cast<int64_t>(
        member(line, "skipped") == true ? -1.0 : member_or(line, "loss", 0.0));
    words.at(2 * count++ + 1) = std::bit_cast<int64_t>(member_or(line, "grad_norm", 0.0));
  }
  worker_.everyone().sum(words);
  for (int64_t i = 0; i < count; ++i) {
    const auto loss = std::bit_cast<double>(words.at(2 * i));
    watch_.add({loss, std::bit_cast<double>(words.at(2 * i + 1)), loss < 0});
  }
}

bool StepGuard::looks_wrong(const Gradients& gradients) const {
  return !gradients.is_finite || watch_.is_spike(loss_of(gradients), gradients.norm);
}

StepGuard::StepDecision StepGuard::review(int64_t step, const Gradients& gradients,
                                          Targets targets) {
  targets_ = targets;
  StepDecision decision =
      looks_wrong(gradients) ? rule(step, confirm(step, gradients)) : StepDecision{gradients};
  watch_.add(
      {loss_of(decision.gradients), decision.gradients.norm, decision.action == StepPolicy::skip});
  return decision;
}

// Data gives the same result on any worker, and at any time.
Gradients StepGuard::confirm(int64_t step, Gradients first) {
  if (auditor_.can_compare()) {
    enforce(step, auditor_.compare(reader_.sample(step)));
  } else if (policy_.self_test) {
    enforce(step, auditor_.self_test());
  }
  Gradients before = first;
  for (int attempt = 1; attempt <= kMaxRecomputations; ++attempt) {
    environment_.heartbeat->waiting([&] { reader_.read(step, attempt % 2 == 1); });
    start_gradients(worker_, reader_.last(), batch_, targets_.of_replica);
    const Gradients again = await_gradients(worker_);
    if (!are_alike(again, std::exchange(before, again))) continue;
    if (attempt > 1) log_anomaly(step, first, "hardware", StepPolicy::apply);
    environment_.heartbeat->waiting([&] { reader_.read(step + 1); });
    return again;
  }
  enforce(step, {"the result changes each time that it is computed"});
  return before;
}

StepGuard::StepDecision StepGuard::rule(int64_t step, const Gradients& gradients) {
  if (!looks_wrong(gradients)) return {gradients};
  StepDecision decision{gradients, gradients.is_finite ? policy_.on_spike : policy_.on_non_finite};
  decision.objection =
      gradients.is_finite
          ? fmt::format("step {} {}", step, symptom_of(gradients))
          : fmt::format("the loss or the gradient of step {} is not finite{}", step,
                        worker_.layout().exact ? ", or beyond the range of exact mode" : "");
  decision.remedy =
      fmt::format("set health.on_{} = \"skip\"", gradients.is_finite ? "spike" : "non_finite");
  if (decision.action == StepPolicy::skip && watch_.skips_in_a_row() >= policy_.max_skips) {
    decision.action = StepPolicy::stop;
    decision.remedy = "look at the data of these steps";
    decision.objection += fmt::format(", after {} in a row, the most that health.max_skips allows",
                                      count_of(policy_.max_skips, "skip"));
  }
  log_anomaly(step, gradients, "data", decision.action);
  return decision;
}

void StepGuard::log_anomaly(int64_t step, const Gradients& gradients, std::string_view cause,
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
  note("warning: step {} {}; computed again it {}", step, symptom_of(gradients),
       is_hardware                  ? "differs, so a device made a passing error"
       : action == StepPolicy::skip ? "is the same, and is skipped"
                                    : "is the same, and is applied");
}

std::string StepGuard::symptom_of(const Gradients& gradients) const {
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
  enforce(step,
          auditor_.compare(environment_.heartbeat->waiting([&] { return reader_.sample(step); })));
  audit_cost_s_ = since_audit_.seconds();
  audited_step_ = step;
  return true;
}

void StepGuard::enforce(int64_t step, const AuditResult& verdict) {
  if (verdict.finding.empty()) return;
  std::vector<std::string> names;
  for (const int rank : verdict.suspects) {
    if (names.size() < kMaxNamedSuspects) names.push_back(reporter_.name_of_worker(rank));
  }
  std::string message = fmt::format("at step {} {}", step, verdict.finding);
  if (verdict.is_proven && std::ranges::count(verdict.suspects, worker_.rank()) > 0)
    reporter_.report_sick("it computes wrongly: " + message);
  if (log_ != nullptr) {
    log_->add_event("corruption",
                    {{"step", step},
                     {"reason", verdict.finding},
                     {verdict.is_proven ? "culprits" : "suspects", verdict.suspects}});
  }
  message = verdict.is_proven ? fmt::format("{} computed wrongly: {}", join(names, ", "), message)
                              : fmt::format("{}{}, and no culprit could be found", message,
                                            names.empty() ? "" : " among " + join(names, ", "));
  try {
    environment_.heartbeat->waiting(environment_.leave_together);
  } catch (const PeerError&) {  // the verdict stands, whoever has missed it
    throw CorruptionError(message);
  }
  throw CorruptionError(message);
}

}  // namespace grappe
