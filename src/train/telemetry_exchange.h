// About twice a second, between two steps, rank 0 gathers all ranks' timings and sensor readings.
// From these it distributes the micro-batches and the power budget.
#pragma once

#include "base/stopwatch.h"
#include "health/policies/load_balancer.h"
#include "health/policies/power_thermal_monitor.h"
#include "runtime/worker.h"
#include "train/agent_client.h"
#include "train/worker_task.h"

namespace grappe {

// Where one step's time went on one rank. The remainder was spent waiting for peers.
struct StepTimes {
  double whole_s = 0;
  double gradient_s = 0;  // in kernels, before the commit point
  double busy_s = 0;      // in all kernels
  double rest_s = 0;      // idle, to keep to the duty cycle
  double data_s = 0;      // reading the next batch
};

class TelemetryExchange {
 public:
  TelemetryExchange(const RunConfig& config, const WorkerTask& task, Worker& worker,
                    const WorkerEnvironment& environment, HealthReporter& reporter);

  void add(const StepTimes& times, double expert_load);
  // Depends on this rank's clock, so the ranks vote on it.
  bool is_due() const;
  // A collective. Returns whether the micro-batch counts have changed. Only rank 0 passes a log.
  bool exchange(int64_t step, RunLog* log);

 private:
  struct RankTelemetry;

  RankTelemetry own_telemetry();
  void share_power(std::span<const RankTelemetry> ranks);
  // Returns the new micro-batch counts, or none.
  std::vector<int> balance(std::span<const RankTelemetry> ranks);
  void watch_for_stragglers(std::span<const RankTelemetry> ranks);
  void watch_limits(std::span<const RankTelemetry> ranks, int64_t step, RunLog& log);
  void report(std::span<const RankTelemetry> ranks);

  int64_t batch_;
  Worker& worker_;
  const WorkerEnvironment& environment_;
  HealthReporter& reporter_;
  double expert_flops_ = 0;  // these two are of one micro-batch, at even loads
  double other_flops_ = 0;
  std::optional<LoadBalancer> balancer_;
  std::optional<StragglerDetector> stragglers_;
  PowerThermalMonitor limits_;

  bool is_warm_ = false;
  int64_t steps_ = 0;  // since the last exchange
  StepTimes times_;    // their sums
  double micro_batches_ = 0;
  double duties_ = 0;  // likewise
  double expert_loads_ = 0;
  Stopwatch interval_;
  std::optional<Stopwatch> since_report_;
};

}  // namespace grappe
