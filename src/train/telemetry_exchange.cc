// Rank 0 gathers a fixed record from every rank, and sends out only what changes.
#include "train/telemetry_exchange.h"

#include <fmt/format.h>

#include "health/policies/power_governor.h"
#include "health/sensors/sensors.h"

namespace grappe {
namespace {

constexpr double kIntervalSeconds = 0.5;
constexpr double kReportSeconds = 1;

std::optional<double> rounded(double value, double per_unit) {
  if (std::isnan(value)) return std::nullopt;
  return std::round(value * per_unit) / per_unit;
}

}  // namespace

// All are doubles, so that it has no padding. NaN stands for what is not measured.
struct TelemetryExchange::RankTelemetry {
  double interval_s;
  StepTimes times;  // of the mean step
  double micro_batches;
  double micro_batch_flops;
  double duty;
  double device;
  double watts;
  double celsius;
  double throttle;
  double budget_w;
  double budget_fraction;
  double power_duty;
  double wants_power;

  // The time for one micro-batch, including the idle time that the duty cycle adds.
  double cost_s() const { return times.gradient_s / micro_batches / duty; }
};

TelemetryExchange::TelemetryExchange(const RunConfig& config, const WorkerTask& task,
                                     Worker& worker, const WorkerEnvironment& environment,
                                     HealthReporter& reporter)
    : batch_(config.train.batch),
      worker_(worker),
      environment_(environment),
      reporter_(reporter),
      limits_(config.power.max_temperature_c) {
  const Layout& layout = worker.layout();
  const auto count = static_cast<int>(ceil_div(batch_, layout.micro_batch));
  for (const Instruction& instruction :
       worker.plan().programs.at(ProgramKind::train).instructions) {
    (instruction.op.expert_groups() ? expert_flops_ : other_flops_) +=
        instruction.cost().flops / layout.micro_batches(batch_, worker.coordinates());
  }
  const int in_lock_step = layout.lock_step();
  // What DiLoCo replicas learn depends on their micro-batch counts, so they are not rebalanced.
  if (config.health.balance && worker.rank() == 0 && layout.mesh.diloco == 1 &&
      layout.data() > in_lock_step && count > layout.data() && task.plan.has_room_for_more_work)
    balancer_.emplace(count, layout.data(), in_lock_step, layout.mesh.pipeline - 1);
  if (config.health.replace_after_s > 0 && worker.rank() == 0)
    stragglers_.emplace(config.health.replace_after_s, layout.micro_batches(batch_, {}));
}

void TelemetryExchange::add(const StepTimes& times, double expert_load) {
  expert_loads_ += expert_load;
  for (double StepTimes::*part : {&StepTimes::whole_s, &StepTimes::gradient_s, &StepTimes::busy_s,
                                  &StepTimes::rest_s, &StepTimes::data_s})
    times_.*part += times.*part;
  duties_ += environment_.telemetry->duty;
  micro_batches_ += worker_.micro_batches();
  ++steps_;
}

// The first step also pays for touching memory, so it is an interval of its own, and is only
// reported.
bool TelemetryExchange::is_due() const {
  return !is_warm_ || interval_.seconds() >= kIntervalSeconds;
}

TelemetryExchange::RankTelemetry TelemetryExchange::own_telemetry() {
  const Telemetry& telemetry = *environment_.telemetry;
  const auto steps = static_cast<double>(steps_);
  steps_ = 0;
  const StepTimes sum = std::exchange(times_, {});
  const Stopwatch interval = std::exchange(interval_, {});
  const double duty_sum = std::exchange(duties_, 0);
  return {
      .interval_s = interval.seconds(),
      .times = {.whole_s = sum.whole_s / steps,
                .gradient_s = sum.gradient_s / steps,
                .busy_s = sum.busy_s / steps,
                .rest_s = sum.rest_s / steps,
                .data_s = sum.data_s / steps},
      .micro_batches = std::exchange(micro_batches_, 0) / steps,
      // A rank whose experts are popular has more work, and is no straggler for that.
      .micro_batch_flops = other_flops_ + expert_flops_ * std::exchange(expert_loads_, 0) / steps,
      .duty = duty_sum / steps,
      .device = static_cast<double>(environment_.device_index.value_or(worker_.rank())),
      .watts = telemetry.watts,
      .celsius = telemetry.celsius,
      .throttle = telemetry.throttle,
      .budget_w = telemetry.budget_w,
      .budget_fraction = telemetry.budget_fraction,
      .power_duty = telemetry.power_duty,
      .wants_power = telemetry.wants_power ? 1.0 : 0.0};
}

bool TelemetryExchange::exchange(int64_t step, RunLog* log) {
  const std::vector<RankTelemetry> ranks = worker_.gather(own_telemetry());
  if (log != nullptr) environment_.heartbeat->waiting([&] { report(ranks); });
  if (!is_warm_) {
    is_warm_ = true;
    return false;
  }
  share_power(ranks);
  if (log != nullptr) environment_.heartbeat->waiting([&] { watch_limits(ranks, step, *log); });
  watch_for_stragglers(ranks);
  const std::vector<int> counts = worker_.broadcast(balance(ranks));
  if (counts.empty()) return false;
  worker_.set_micro_batch_counts(counts);
  if (log != nullptr) {
    environment_.heartbeat->waiting([&] {
      log->add_event("rebalance", {{"step", step}, {"micro_batches", counts}});
    });
    if (counts.size() <= 16)
      note("from step {}, the data-parallel ranks take {} micro-batches", step + 1,
           fmt::join(counts, ", "));
  }
  interval_ = {};
  return true;
}

void TelemetryExchange::share_power(std::span<const RankTelemetry> ranks) {
  std::vector<PowerClaim> claims;
  for (const RankTelemetry& telemetry : ranks) {
    if (std::isnan(telemetry.watts)) break;
    claims.push_back({.watts = telemetry.watts,
                      .power_duty = telemetry.power_duty,
                      .wants_power = telemetry.wants_power > 0,
                      .share = telemetry.budget_fraction});
  }
  std::vector<std::string> shares(ranks.size());
  if (!ranks.empty() && ranks[0].budget_w != 0 && claims.size() == ranks.size()) {
    std::ranges::transform(share_budget(claims, ranks[0].budget_w), shares.begin(),
                           [](double share) {
                             return pack<double>({&share, 1});
                           });
  }
  const std::string own =
      environment_.heartbeat->waiting([&] { return worker_.everyone().scatter(shares); });
  if (!own.empty()) environment_.telemetry->budget_fraction = unpack<double>(own)[0];
}

std::vector<int> TelemetryExchange::balance(std::span<const RankTelemetry> ranks) {
  if (!balancer_) return {};
  const Layout& layout = worker_.layout();
  LoadBalancer::Window window{.seconds = ranks[0].interval_s,
                              .step_s = ranks[0].times.whole_s,
                              .costs = std::vector<double>(layout.data())};
  for (int rank = 0; rank < layout.workers(); ++rank) {
    double& cost_s = window.costs[layout.data_rank(layout.coordinates(rank))];
    cost_s = std::max(cost_s, ranks[rank].cost_s());
  }
  if (!balancer_->observe(std::move(window))) return {};
  return balancer_->micro_batch_counts();
}

void TelemetryExchange::watch_for_stragglers(std::span<const RankTelemetry> ranks) {
  if (!stragglers_) return;
  std::vector<StragglerDetector::RankTiming> timings;
  for (const RankTelemetry& telemetry : ranks) {
    timings.push_back({.cost_s = telemetry.cost_s(),
                       .flops = telemetry.micro_batch_flops,
                       .micro_batches = static_cast<int>(telemetry.micro_batches)});
  }
  if (const auto straggler =
          stragglers_->observe(timings, ranks[0].times.whole_s, ranks[0].interval_s))
    reporter_.report_straggler(*straggler);
}

void TelemetryExchange::watch_limits(std::span<const RankTelemetry> ranks, int64_t step,
                                     RunLog& log) {
  std::vector<PowerThermalMonitor::Sample> samples;
  for (const RankTelemetry& telemetry : ranks)
    samples.push_back({telemetry.watts, telemetry.celsius});
  for (const std::string& warning :
       limits_.observe(samples, ranks[0].budget_w, ranks[0].interval_s)) {
    note("warning: {}", warning);
    log.add_event("over_limit", {{"step", step}, {"reason", warning}});
  }
}

void TelemetryExchange::report(std::span<const RankTelemetry> ranks) {
  if (since_report_ && since_report_->seconds() < kReportSeconds) return;
  since_report_.emplace();
  const char* kind = environment_.backend.traits().memory_bytes > 0 ? "gpu" : "cpu";
  std::vector<WorkerMetrics> workers;
  for (const RankTelemetry& telemetry : ranks) {
    const StepTimes& times = telemetry.times;
    // A GPU computes while the host reads, so only what is left of the reading is a wait.
    const double waits_s = std::max(0.0, times.whole_s - times.busy_s - times.rest_s);
    const double data_s = std::min(times.data_s, waits_s);
    workers.push_back({.device = fmt::format("{}{}", kind, telemetry.device),
                       .micro_batches = static_cast<int>(telemetry.micro_batches),
                       .compute_s = rounded(times.busy_s, 1e6),
                       .peer_wait_s = rounded(waits_s - data_s, 1e6),
                       .data_wait_s = rounded(data_s, 1e6),
                       .rest_s = rounded(times.rest_s, 1e6),
                       .duty = rounded(telemetry.duty, 1e3),
                       .watts = rounded(telemetry.watts, 10),
                       .temperature_c = rounded(telemetry.celsius, 10)});
    if (!std::isnan(telemetry.throttle))
      workers.back().throttling = name_of(static_cast<Throttle>(telemetry.throttle));
  }
  reporter_.report_workers(std::move(workers));
}

}  // namespace grappe
