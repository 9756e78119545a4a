// A Worker is one rank's device, with its state, its connections and its programs ready to run.
#pragma once

#include <bit>
#include <cmath>
#include <functional>
#include <map>

#include "checkpoint/shards.h"
#include "comm/host_group.h"
#include "data/sampler.h"
#include "ir/step_values.h"
#include "plan/rank_plan.h"
#include "runtime/executor.h"

namespace grappe {

// What a worker gets from the code that starts it.
struct WorkerEnvironment {
  int rank;
  const Backend& backend;
  Transport& host_transport;
  Transport& device_transport;
  std::function<bool()> stop_requested;
  // A barrier. No worker may close its connections before it returns.
  std::function<void()> exit_barrier;
  // Call this from a catch block. It reports the error and ends the process, before any destructor
  // can hang while aborting a collective.
  std::function<void()> abandon{};
  std::shared_ptr<Heartbeat> heartbeat = std::make_shared<Heartbeat>();
  std::optional<int> device_index{};  // on its machine, where that is not the rank
  std::shared_ptr<Telemetry> telemetry = std::make_shared<Telemetry>();
  std::string self_test_error{};  // set if its device has just failed the self-test
  // Reports the device as faulty, which gets it quarantined.
  std::function<void(const std::string& reason)> report_faulty_device = [](const std::string&) {};
  std::vector<int> first_ranks{};  // of each machine; may be empty if there is only one
};

// How many tokens experts got in a step, over the mean.
struct ExpertLoads {
  double max = NAN;  // of any one in any layer; NaN for a dense model
  double own = 1;    // of this rank's experts together
};

class Worker {
 public:
  Worker(const Workload& work, const Layout& layout, const WorkerEnvironment& environment)
      : Worker(work, layout, environment, plan_rank(work, layout, environment.rank)) {}
  // The regions in `placed` lie in the caller's memory, which must be zeroed or hold their state.
  Worker(Workload work, const Layout& layout, const WorkerEnvironment& environment, RankPlan plan,
         const std::map<Region, std::byte*>& placed = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  int rank() const { return rank_; }
  const Layout& layout() const { return layout_; }
  Coordinates coordinates() const { return layout_.coordinates(rank_); }
  const RankPlan& plan() const { return plan_; }
  Device& device() { return *device_; }
  // Whether its kernels run asynchronously to the host.
  bool is_asynchronous() const { return traits_.gpu.has_value(); }
  // Equal for devices that give equal bits.
  uint64_t device_kind() const;
  Heartbeat& heartbeat() { return *heartbeat_; }
  DutyCycler& duty_cycler() { return duty_cycler_; }
  HostGroup& everyone() { return everyone_; }
  Executor& executor(ProgramKind kind);
  std::byte* memory(const Region& region) const { return resources_.bases.at(region); }

  // Call this between steps, with the same counts on all ranks. See Layout::micro_batch_counts.
  void set_micro_batch_counts(std::vector<int> counts);

  // Chooses the training program for a step of that many sequences. Call it between steps.
  void set_step_size(int64_t sequences);
  int micro_batches() const { return micro_batches_; }

  // For tracing. Call these between steps.
  void run_kernels_singly(bool singly);
  void begin_trace() { trace_ = std::make_unique<StepTrace>(*device_); }
  std::vector<StepTrace::Span> end_trace();
  StepTrace* trace() const { return trace_.get(); }

  // Loads this rank's part of the state from `saved`. Frozen weights, and all weights if `saved` is
  // null, come from `initial_weights`. A training run resumes through load_shards().
  void load_state(const TensorSource& initial_weights, const ShardedState* saved = nullptr);
  void load(const StateRegion& state, std::span<const TensorSlice> slices,
            const TensorSource& source);
  // This rank's part of the state, which is read from the device on demand. The parts of all ranks
  // make up the whole state, or with `as_replica` the parts of each replica's ranks do.
  std::vector<StatePart> state_parts(bool as_replica);

  // A collective. Call it before reading the weights between steps: under Shard::optimizer, a step
  // leaves the other ranks' updates for the next one to fetch.
  void gather_weights();

  // For programs beyond the plan's. Making room may move the arena, which ends all earlier
  // executors.
  void make_room_for(const Program& program);
  Executor executor_for(const Program& program) const { return {program, resources_}; }

  void set_batch(const Batch& batch);
  void set_page_table(std::span<const int32_t> pages) { upload(kPageTable, std::as_bytes(pages)); }
  void set_scalars(const StepScalars& scalars);
  void clear_totals();
  // These wait for the device.
  StepTotals totals();
  ExpertLoads expert_loads();  // once a training step has reached its commit point
  void synchronize();

  // Collectives over all workers, on the host.
  StepTotals sum_over_everyone(const StepTotals& own);
  bool anyone(bool own);
  // Rank 0 gets one record from each rank, bit for bit. The others get none.
  template <class Record>
  std::vector<Record> gather(const Record& own) {
    return heartbeat_->waiting([&] { return everyone_.gather_records(own); });
  }
  // Every rank gets rank 0's records.
  template <class Record>
  std::vector<Record> broadcast(const std::vector<Record>& records) {
    return unpack<Record>(
        heartbeat_->waiting([&] { return everyone_.broadcast(pack<Record>(records)); }));
  }

  // May be called from any thread, when the run cannot go on. See Transport::free_device.
  void abort_transfers() { device_transport_.free_device(); }

  // Null for a group that none of its programs uses.
  Communicator* communicator(Group group) const {
    return resources_.communicators.at(static_cast<size_t>(group));
  }

 private:
  void allocate(const Backend& backend, const std::map<Region, std::byte*>& placed);
  void check_device(const WorkerEnvironment& environment);
  void upload_constants();
  void make_executors();
  void add_training_executor();
  StatePart state_part(const StateRegion& state, bool as_replica);
  void connect();
  // Leaves out what this rank's programs do not read, which may be the whole region.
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
  std::map<ProgramKind, Executor> executors_;     // but for training
  std::map<int, Executor> training_executors_;    // by their count of micro-batches
  int micro_batches_ = 0;                         // of the current step
  std::vector<std::unique_ptr<Stream>> streams_;  // last: their work uses all of the above
};

}  // namespace grappe
