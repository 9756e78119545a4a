#pragma once

#include <bit>
#include <functional>
#include <map>

#include "checkpoint/shards.h"
#include "data/sampler.h"
#include "ir/step_values.h"
#include "plan/rank_plan.h"
#include "runtime/executor.h"

namespace grappe {

// What whoever starts a worker gives it.
struct WorkerEnvironment {
  int rank;
  const Backend& backend;
  Transport& host_transport;
  Transport& device_transport;
  std::function<bool()> stop_requested;
  // Returns when all workers have called it. None may close its connections before.
  std::function<void()> leave_together;
  // From a catch block: reports that error and ends the process, before any destructor can hang in
  // aborting a collective.
  std::function<void()> abandon{};
  std::shared_ptr<Heartbeat> heartbeat = std::make_shared<Heartbeat>();
  std::optional<int> device_index{};  // on its machine, where that is not the rank
  std::shared_ptr<Telemetry> telemetry = std::make_shared<Telemetry>();
  std::string self_test_error{};  // where its device has just failed that
  // Has its device quarantined.
  std::function<void(const std::string& reason)> report_sick = [](const std::string&) {};
};

// One rank's device, with its state, its connections and its programs ready to run.
class Worker {
 public:
  Worker(const Workload& work, const Layout& layout, const WorkerEnvironment& environment)
      : Worker(work, layout, environment, plan_rank(work, layout, environment.rank)) {}
  Worker(Workload work, const Layout& layout, const WorkerEnvironment& environment, RankPlan plan);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  int rank() const { return rank_; }
  const Layout& layout() const { return layout_; }
  Coordinates coordinates() const { return layout_.coordinates(rank_); }
  const RankPlan& plan() const { return plan_; }
  Device& device() { return *device_; }
  // Whether its kernels run while the host goes on.
  bool is_asynchronous() const { return traits_.gpu.has_value(); }
  // Equal for devices that give equal bits.
  uint64_t device_kind() const;
  Heartbeat& heartbeat() { return *heartbeat_; }
  DutyCycler& duty_cycler() { return duty_cycler_; }
  HostGroup& everyone() { return everyone_; }
  Executor& executor(ProgramKind kind) { return executors_.at(kind); }
  std::byte* memory(const Region& region) const { return resources_.bases.at(region); }

  // Between steps, on all ranks alike: see Layout::micro_batch_counts.
  void set_micro_batch_counts(std::vector<int> counts);

  // Between steps.
  void run_kernels_singly(bool singly);
  void begin_trace() { trace_ = std::make_unique<StepTrace>(*device_); }
  std::vector<StepTrace::Span> end_trace();
  StepTrace* trace() const { return trace_.get(); }

  // Fills this rank's part of the state. What `saved` has comes from there. Frozen weights, and all
  // weights where it is null, come from `initial_weights`.
  void load_state(const TensorSource& initial_weights, const TensorSets* saved = nullptr);
  // Its share of the state, as it is when read. The shares of all ranks make up the whole, or with
  // `as_replica` those of each replica's ranks.
  std::vector<TensorSetPart> state_parts(bool as_replica);

  void set_batch(const Batch& batch);
  void set_scalars(const StepScalars& scalars);
  void clear_totals();
  // These wait for the device.
  StepTotals totals();
  void synchronize();

  // Collectives over all workers, on the host.
  StepTotals sum_over_everyone(const StepTotals& own);
  bool anyone(bool own);
  // Every rank's record, to the bit.
  template <class Record>
  std::vector<Record> gather(const Record& own) {
    using Words = std::array<int64_t, sizeof(Record) / 8>;
    const auto words = std::bit_cast<Words>(own);
    const std::vector<int64_t> all = gather_words(words);
    std::vector<Record> records(layout_.workers());
    std::ranges::copy(std::as_bytes(std::span(all)),
                      std::as_writable_bytes(std::span(records)).begin());
    return records;
  }

  // From any thread, when the run cannot go on: see Transport::free_device.
  void abort_transfers() { device_transport_.free_device(); }

  // Null for a group that none of its programs uses.
  Communicator* communicator(Group group) const {
    return resources_.communicators.at(static_cast<size_t>(group));
  }

 private:
  void allocate(const Backend& backend);
  void check_device(const WorkerEnvironment& environment);
  void upload_constants();
  void load(const StateRegion& state, const TensorSource& source);
  std::shared_ptr<const TensorSource> source_in(const TensorSets& saved,
                                                const OptimizerState& contents) const;
  void make_executors();
  std::vector<int64_t> gather_words(std::span<const int64_t> own);
  void connect();
  // Does nothing for a region that this rank's programs do not read.
  void upload(const Region& region, std::span<const std::byte> bytes);

  int rank_;
  DeviceTraits traits_;
  Workload work_;
  Layout layout_;
  RankPlan plan_;
  RegionSizes sizes_;
  std::shared_ptr<Heartbeat> heartbeat_;
  std::shared_ptr<Telemetry> telemetry_;
  Transport& device_transport_;
  HostGroup everyone_;
  std::unique_ptr<Device> device_;
  DutyCycler duty_cycler_;
  std::map<Region, DeviceMemory> memory_;
  DeviceMemory workspace_;
  std::unique_ptr<StepTrace> trace_;
  ExecutionResources resources_;
  std::vector<std::unique_ptr<Communicator>> communicators_;
  std::map<ProgramKind, Executor> executors_;
  std::vector<std::unique_ptr<Stream>> streams_;  // last: their work uses all of the above
};

}  // namespace grappe
