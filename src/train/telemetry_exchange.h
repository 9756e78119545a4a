#pragma once

#include "base/stopwatch.h"
#include "health/policies/limit_monitor.h"
#include "health/policies/load_balancer.h"
#include "runtime/worker.h"
#include "train/agent_client.h"
#include "train/worker_task.h"

namespace grappe {

// Where one step's time went on one rank. The rest of it, it waited for peers.
struct StepTimes {
  double whole_s = 0;
  double gradient_s = 0;  // in kernels, before the commit point
  double busy_s = 0;      // in all kernels
  double rest_s = 0;
  double data_s = 0;
};

// About twice a second, between two steps, all ranks show each other their times and readings. From
// these each deals the micro-batches and the power budget alike.
class TelemetryExchange {
 public:
  TelemetryExchange(const RunConfig& config, const WorkerTask& task, Worker& worker,
                    const WorkerEnvironment& environment, HealthReporter& reporter);

  void add(const StepTimes& times);
  // By this rank's clock.
  bool is_due() const;
  // Returns whether the shares have changed. Rank 0 gives its log.
  bool take(int64_t step, RunLog* log);

 private:
  struct RankTelemetry;

  RankTelemetry own_telemetry();
  void share_power(std::span<const RankTelemetry> ranks);
  bool balance(std::span<const RankTelemetry> ranks);
  void watch_for_stragglers(std::span<const RankTelemetry> ranks);
  void watch_limits(std::span<const RankTelemetry> ranks, int64_t step, RunLog& log);
  void report(std::span<const RankTelemetry> ranks);

  int64_t batch_;
  Worker& worker_;
  const WorkerEnvironment& environment_;
  HealthReporter& reporter_;
  double micro_batch_flops_;
  std::optional<LoadBalancer> balancer_;
  std::optional<StragglerDetector> stragglers_;
  LimitMonitor limits_;

  bool is_warm_ = false;
  int64_t steps_ = 0;  // in this lap
  StepTimes times_;    // their sums
  double duties_ = 0;  // likewise
  Stopwatch lap_;
  std::optional<Stopwatch> since_report_;
};

}  // namespace grappe
