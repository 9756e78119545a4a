#include "train/stocktaking.h"

#include <fmt/format.h>

#include "health/decide/governor.h"
#include "health/sense/sensors.h"

namespace grappe {
namespace {

constexpr double kLapSeconds = 0.5;
constexpr double kReportSeconds = 1;

Json rounded(double value, double per_unit) {
  return std::isnan(value) ? Json() : Json(std::round(value * per_unit) / per_unit);
}

}  // namespace

// All are doubles, so that it has no padding. NaN stands for what is not measured.
struct Stocktaking::Account {
  double lap_s;
  StepTimes times;  // of the mean step
  double micro_batches;
  double micro_batch_flops;
  double duty;
  double device;
  double watts;
  double celsius;
  double throttle;
  double budget_w;
  double budget_share;
  double power_duty;
  double wants_power;

  // Of one micro-batch, with the rest that it calls for.
  double cost_s() const { return times.gradient_s / micro_batches / duty; }
};

Stocktaking::Stocktaking(const RunConfig& config, const Assignment& assignment, Worker& worker,
                         const WorkerEnvironment& environment, HealthDesk& desk)
    : batch_(config.train.batch),
      worker_(worker),
      environment_(environment),
      desk_(desk),
      micro_batch_flops_(worker.plan().programs.at(Routine::train).flops() /
                         worker.layout().micro_batches(batch_, worker.position())),
      limits_(config.power.max_temperature_c) {
  const Layout& layout = worker.layout();
  const auto count = static_cast<int>(ceil_div(batch_, layout.micro_batch));
  const int in_lock_step = layout.shard == Shard::all ? layout.shard_group : 1;
  // What replicas that train apart learn depends on their shares.
  if (config.health.balance && !layout.apart && layout.data() > in_lock_step &&
      count > layout.data() && assignment.plan.has_room_for_more_work)
    balancer_.emplace(count, layout.data(), in_lock_step, layout.pipeline - 1);
  if (config.health.replace_after_s > 0 && worker.rank() == 0)
    stragglers_.emplace(config.health.replace_after_s, layout.micro_batches(batch_, {}));
}

void Stocktaking::add(const StepTimes& times) {
  for (double StepTimes::*part : {&StepTimes::whole_s, &StepTimes::gradient_s, &StepTimes::busy_s,
                                  &StepTimes::rest_s, &StepTimes::data_s})
    times_.*part += times.*part;
  duties_ += environment_.gauge->duty;
  ++steps_;
}

// The first step also pays for touching memory, so it is a lap of its own, and is only shown.
bool Stocktaking::is_due() const { return !is_warm_ || lap_.seconds() >= kLapSeconds; }

Stocktaking::Account Stocktaking::own_account() {
  const Gauge& gauge = *environment_.gauge;
  const auto steps = static_cast<double>(std::exchange(steps_, 0));
  const StepTimes sum = std::exchange(times_, {});
  return {std::exchange(lap_, {}).seconds(),
          {sum.whole_s / steps, sum.gradient_s / steps, sum.busy_s / steps, sum.rest_s / steps,
           sum.data_s / steps},
          static_cast<double>(worker_.layout().micro_batches(batch_, worker_.position())),
          micro_batch_flops_,
          std::exchange(duties_, 0) / steps,
          static_cast<double>(environment_.device_index.value_or(worker_.rank())),
          gauge.watts,
          gauge.celsius,
          gauge.throttle,
          gauge.budget_w,
          gauge.budget_share,
          gauge.power_duty,
          gauge.wants_power ? 1.0 : 0.0};
}

bool Stocktaking::take(int64_t step, RunLog* log) {
  const std::vector<Account> accounts = worker_.gather(own_account());
  if (log != nullptr) environment_.pulse->waiting([&] { report(accounts); });
  if (!std::exchange(is_warm_, true)) return false;
  share_power(accounts);
  if (log != nullptr) environment_.pulse->waiting([&] { watch_limits(accounts, step, *log); });
  watch_for_stragglers(accounts);
  if (!balance(accounts)) return false;
  if (log != nullptr) {
    const std::vector<int>& shares = balancer_->shares();
    environment_.pulse->waiting([&] {
      log->add_event("rebalance", {{"step", step}, {"micro_batches", shares}});
    });
    if (shares.size() <= 16)
      note("from step {}, the data ranks take {} micro-batches", step + 1, fmt::join(shares, ", "));
  }
  lap_ = {};
  return true;
}

void Stocktaking::share_power(std::span<const Account> accounts) {
  if (accounts[0].budget_w == 0) return;
  std::vector<PowerClaim> claims;
  for (const Account& account : accounts) {
    if (std::isnan(account.watts)) return;
    claims.push_back(
        {account.watts, account.power_duty, account.wants_power > 0, account.budget_share});
  }
  environment_.gauge->budget_share = share_budget(claims, accounts[0].budget_w)[worker_.rank()];
}

bool Stocktaking::balance(std::span<const Account> accounts) {
  if (!balancer_) return false;
  const Layout& layout = worker_.layout();
  Balancer::Lap lap{accounts[0].lap_s, accounts[0].times.whole_s,
                    std::vector<double>(layout.data())};
  for (int rank = 0; rank < layout.workers(); ++rank) {
    double& cost_s = lap.costs[layout.data_rank(layout.position(rank))];
    cost_s = std::max(cost_s, accounts[rank].cost_s());
  }
  if (!balancer_->observe(std::move(lap))) return false;
  worker_.set_shares(balancer_->shares());
  return true;
}

void Stocktaking::watch_for_stragglers(std::span<const Account> accounts) {
  if (!stragglers_) return;
  std::vector<StragglerWatch::Pace> paces;
  for (const Account& account : accounts) {
    paces.push_back(
        {account.cost_s(), account.micro_batch_flops, static_cast<int>(account.micro_batches)});
  }
  if (const auto straggler =
          stragglers_->observe(paces, accounts[0].times.whole_s, accounts[0].lap_s))
    desk_.report_straggler(*straggler);
}

void Stocktaking::watch_limits(std::span<const Account> accounts, int64_t step, RunLog& log) {
  std::vector<LimitWatch::Sample> samples;
  for (const Account& account : accounts) samples.push_back({account.watts, account.celsius});
  for (const std::string& warning :
       limits_.observe(samples, accounts[0].budget_w, accounts[0].lap_s)) {
    note("warning: {}", warning);
    log.add_event("over_limit", {{"step", step}, {"reason", warning}});
  }
}

void Stocktaking::report(std::span<const Account> accounts) {
  if (since_report_ && since_report_->seconds() < kReportSeconds) return;
  since_report_.emplace();
  const char* kind = environment_.backend.traits().memory_bytes > 0 ? "gpu" : "cpu";
  Json workers = Json::array();
  for (const Account& account : accounts) {
    const StepTimes& times = account.times;
    // A GPU computes while the host reads, so only what is left of the reading is a wait.
    const double waits_s = std::max(0.0, times.whole_s - times.busy_s - times.rest_s);
    const double data_s = std::min(times.data_s, waits_s);
    const bool knows_throttle = !std::isnan(account.throttle);
    workers.push_back(
        {{"device", fmt::format("{}{}", kind, account.device)},
         {"micro_batches", static_cast<int>(account.micro_batches)},
         {"compute_s", rounded(times.busy_s, 1e6)},
         {"peer_wait_s", rounded(waits_s - data_s, 1e6)},
         {"data_wait_s", rounded(data_s, 1e6)},
         {"rest_s", rounded(times.rest_s, 1e6)},
         {"duty", rounded(account.duty, 1e3)},
         {"watts", rounded(account.watts, 10)},
         {"temperature_c", rounded(account.celsius, 10)},
         {"throttling",
          knows_throttle ? Json(name_of(static_cast<Throttle>(account.throttle))) : Json()}});
  }
  desk_.report_workers(std::move(workers));
}

}  // namespace grappe
