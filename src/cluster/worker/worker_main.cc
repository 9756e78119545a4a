// A worker opens its starting state, connects to its peers, and runs the training loop.
#include "cluster/worker/worker_main.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "cluster/control/generation_files.h"
#include "cluster/coordinator/assign_ranks.h"
#include "cluster/snapshots/peer_client.h"
#include "cluster/snapshots/snapshot_store.h"
#include "cluster/worker/inheritance.h"
#include "cluster/worker/peer_probe.h"
#include "cluster/worker/trace_files.h"
#include "cluster/worker/worker_reporter.h"
#include "comm/host/host_transport.h"
#include "health/checks/self_test.h"
#include "plan/plan_text.h"
#include "runtime/save_together.h"
#include "train/checkpoint_saver.h"
#include "train/training_loop.h"

namespace grappe {
namespace {

// Must be called from a catch block. In a live run, a storage error counts as an outage, never as
// bad input or a crash.
ExitReason exit_reason_of_worker(const std::string& name, const RunDirectory& directory,
                                 AgentLink& link) {
  try {
    throw;
  } catch (const std::exception& error) {
    // The leader will check the checkpoint, and go back to the one before if it is damaged.
    const bool seems_damaged = dynamic_cast<const DamagedCheckpoint*>(&error) != nullptr;
    if (!seems_damaged && !is_storage_error(error)) return exit_reason_of_exception(name);
    const auto* fault = dynamic_cast<const StorageFault*>(&error);
    if (fault != nullptr && !fault->path.native().starts_with((directory.path() / "").native()))
      link.send(messages::FileUnreadable{fault->path, error.what()});
    return {ExitReason::Kind::no_storage, fmt::format("{}: {}", name, error.what())};
  }
}

// In ring order, from the machine after `own`.
std::vector<std::string> addresses_after(size_t own, const std::vector<MachineRanks>& machines) {
  std::vector<std::string> addresses;
  for (size_t distance = 1; distance < machines.size(); ++distance)
    addresses.push_back(machines[(own + distance) % machines.size()].address);
  return addresses;
}

class TrainingWorker : public AgentClient {
 public:
  TrainingWorker(const WorkerContext& context, const WorkerIdentity& order, Inheritance inheritance,
                 AgentLink& link)
      : run_(context.run.phase_after(inheritance.assignment.step)),
        start_spec_(context.run.phase_of(inheritance.assignment.step).spec),
        hardware_(context.hardware),
        link_(link),
        telemetry_table_(context.telemetry_table),
        since_save_s_(order.since_save_s),
        rank_(order.rank),
        device_(order.device),
        needs_self_test_(order.needs_self_test && run_.config.health.self_test),
        interface_(order.interface),
        assignment_(std::move(inheritance.assignment)),
        source_part_(std::move(inheritance.source_part)),
        inherited_(std::move(inheritance.memory)),
        own_ranks_(assignment_.machines.at(order.machine)),
        peers_(context.secret, interface_, run_.config.cluster.timeout_s),
        reporter_(link, assignment_, run_.directory.fence(assignment_.generation), interface_) {}

  void work() {
    link_.heartbeat()->is_saving = assignment_.plan.empty();
    WorkerTask task{.generation = assignment_.generation,
                    .spec = run_.spec,
                    .start_spec = start_spec_,
                    .step = assignment_.step,
                    .saved_step = assignment_.directive.saved_step,
                    .since_save_s = since_save_s_,
                    .is_first = assignment_.is_first,
                    .shares_directory = assignment_.machines.size() > 1};
    task.spec.numerics = decode_numerics(assignment_.directive.choices);
    task.start_spec.numerics = task.spec.numerics;
    if (rank_ == 0 && assignment_.source.parts > 0)
      task.recent =
          link_.heartbeat()->waiting([&] { return recent_steps_of(*open_part(0, source_part_)); });

    const std::chrono::duration<double> timeout(std::max(10.0, run_.config.cluster.timeout_s));
    const std::unique_ptr<Transport> host_transport = make_host_transport(
        *rendezvous_, {.address = interface_.ip,
                       .deadline = kCollectiveDeadline,
                       .connect_deadline = std::chrono::ceil<std::chrono::milliseconds>(timeout)});
    const PeerProbe probe = probe_other_machines();
    if (assignment_.plan.empty()) {
      try {
        link_.heartbeat()->waiting([&] { save_snapshot(task, *host_transport); });
      } catch (...) {
        link_.end(current_exit_reason());
      }
      on_saved(assignment_.step);
      return leave(false);
    }
    task.plan = decode_plan(assignment_.plan);
    task.state = link_.heartbeat()->waiting([&] { return open_state(); });
    layout_ = task.plan.layout;
    train_as(std::move(task), *host_transport);
  }

  PauseRequest request() const override { return link_.request(); }
  void set_exit_snapshotter(AgentLink::ExitSnapshotter snapshotter) override {
    link_.set_exit_snapshotter(std::move(snapshotter));
  }

  void keep(const SnapshotPartId& name, const File& part) override {
    link_.send(messages::SnapshotTaken{name}, &part);
  }

  void share_state(const File& state, int part, int parts) override {
    link_.send(messages::StateShared{part, parts}, &state);
  }
  void share_scratch(const File& scratch) override {
    link_.send(messages::ScratchShared{}, &scratch);
  }
  void share_buffer(const File& buffer) override { link_.send(messages::BufferShared{}, &buffer); }
  void replicate(const SnapshotPartId& name, int64_t bytes) override {
    if (const MachineRanks* holder = replica_holder(assignment_, rank_))
      peers_.send_snapshot(holder->address, {name, bytes}, own_ranks_.address);
  }
  void drop_snapshots_before(const SnapshotId& set) override {
    link_.send(messages::OlderSnapshotsObsolete{set});
  }

  void on_saved(int64_t step) override { link_.send(messages::CheckpointSaved{step}); }

  void report_outage(Outage outage, const std::string& reason) override {
    link_.send(messages::OutageChanged{outage, reason});
  }

  void leave(bool has_finished) override {
    link_.end({has_finished ? ExitReason::Kind::finished : ExitReason::Kind::paused});
  }

  void on_loaded(RunLog& log, const Json& last_line) override {
    link_.send(messages::StateLoaded{});
    if (run_.spec.phase > 0 && assignment_.step == run_.spec.phase_start) announce_phase(log);
    if (assignment_.is_first || assignment_.directive.causes.empty()) return;
    const int64_t steps_lost =
        std::max<int64_t>(0, assignment_.directive.reached_step - assignment_.step);
    const double last_progress = std::max(member_or(last_line, "time", 0.0), session().began);
    const double seconds = std::max(0.0, unix_seconds() - last_progress);
    const std::string cause = join(assignment_.directive.causes, "; ");
    log.add_event(assignment_.directive.has_failed ? "recovery" : "resize",
                  {{"cause", cause},
                   {"source", source_name()},
                   {"step", assignment_.step},
                   {"steps_lost", steps_lost},
                   {"seconds", seconds},
                   {"workers", layout_.workers()},
                   {"layout", layout_.describe()},
                   {"generation", assignment_.generation}});
    note("{}: going on from step {} ({}) on {}, after {:.2f} s and with {} lost", cause,
         assignment_.step, source_name(), count_of(layout_.workers(), "worker"), seconds,
         count_of(steps_lost, "step"));
  }

 private:
  void announce_phase(RunLog& log) const {
    log.add_event("phase", {{"phase", run_.spec.phase + 1},
                            {"step", assignment_.step},
                            {"batch", run_.work.batch},
                            {"seq_len", run_.work.seq_len},
                            {"layout", layout_.describe()}});
    note("phase {} begins after step {}: {} of {} tokens; {}", run_.spec.phase + 1,
         assignment_.step, count_of(run_.work.batch, "sequence"), run_.work.seq_len,
         layout_.describe());
  }

  Session session() const { return read_session(run_.directory.fence(assignment_.generation)); }

  const char* source_name() const {
    if (assignment_.source.parts > 0)
      return assignment_.source.is_just_in_time ? "replica" : "snapshot";
    return assignment_.step > 0 ? "disk" : "initial";
  }

  // Reads a part from this machine if it is here, and otherwise from all that hold it.
  std::shared_ptr<const Readable> open_part(int part,
                                            const std::shared_ptr<const Readable>& local) {
    if (local && part == rank_ % assignment_.source.parts) return local;
    SnapshotHolders holders = assignment_.holders.at(part);
    std::vector<std::string>& addresses = holders.addresses;
    if (std::ranges::count(addresses, own_ranks_.address) > 0) addresses = {own_ranks_.address};
    std::ranges::rotate(addresses, addresses.begin() + rank_ % std::ssize(addresses));
    return peers_.open_snapshot({assignment_.source, part}, holders);
  }

  ShardSource open_state() {
    if (assignment_.step == 0) return {};
    if (assignment_.source.parts == 0)
      return run_.directory.checkpoints().shards(assignment_.step).source();
    constexpr int kStreams = 4;
    const int concurrency = source_part_ ? 1 : kStreams;
    // The part goes with the source, or this worker would hold on to its memory.
    const auto open = [this, local = std::move(source_part_)](int part) {
      const std::shared_ptr<const Readable> file = open_part(part, local);
      return OpenedShard{file, slices_in_header(*file)};
    };
    return {.count = assignment_.source.parts,
            .open = open,
            .concurrency = concurrency,
            .has_whole_replicas = assignment_.source.is_just_in_time};
  }

  // Together with one worker of each other machine that holds some of it.
  void save_snapshot(const WorkerTask& task, Transport& transport) {
    const Stopwatch stopwatch;
    std::vector<std::string> savers;
    savers.reserve(assignment_.machines.size());
    for (const MachineRanks& machine : assignment_.machines) savers.push_back(machine.address);
    const std::vector<int> own = share_out_parts(assignment_.holders, savers).at(rank_);
    HostGroup group(transport, "savers", rank_, assignment_.workers());

    std::exception_ptr failure;
    const CollectiveSave save{
        .step = task.step,
        .run = task.start_spec,
        .shards = assignment_.source.parts,
        .own = own,
        .parts_of = [&](int part) { return parts_of_shard(open_part(part, source_part_)); },
        .commit =
            [&](const Manifest& manifest) {
              RunLog log = resume_log(run_, run_.directory, task).first;
              commit_checkpoint(run_.config, run_.directory, task.generation, manifest, log,
                                stopwatch);
            },
        .on_storage_error =
            [&](const std::exception& /*error*/) { failure = std::current_exception(); }};
    if (save_together(group, run_.directory.checkpoints(task.generation), save)) return;
    if (failure) std::rethrow_exception(failure);
    throw PeerError("another machine could not write its shards");
  }

  // One worker does this for its machine.
  PeerProbe probe_other_machines() {
    const bool probes = rank_ == own_ranks_.first_rank;
    return {probes
                ? addresses_after(&own_ranks_ - assignment_.machines.data(), assignment_.machines)
                : std::vector<std::string>(),
            *link_.heartbeat(), run_.config.cluster.timeout_s,
            [this](const std::string& address) { peers_.ping(address, ""); },
            [this](const std::string& reason) {
              link_.end(
                  {ExitReason::Kind::lost_peer,
                   fmt::format("{} is cut off: {}", worker_name(rank_, own_ranks_.host), reason)});
            }};
  }

  // Returns the first error, or an empty string. Whether this device is at fault is known only once
  // the other ranks' results are in.
  std::string test_device(const Backend& backend) {
    const std::vector<std::string> errors = link_.heartbeat()->waiting(
        [&] { return run_self_test(backend, device_, layout_.type, 1); });
    if (!errors.empty()) return errors.front();
    link_.send(messages::SelfTestPassed{});
    return "";
  }

  void train_as(WorkerTask task, Transport& host_transport) {
    const WorkerSetup hardware = hardware_.resized(own_ranks_.workers);
    if (layout_.workers() > 1) hardware.prepare_for_peers();
    const std::string self_test_error = needs_self_test_ ? test_device(*hardware.backend) : "";
    ::setenv("NCCL_SOCKET_IFNAME", ("=" + interface_.name).c_str(), 0);
    const std::unique_ptr<Transport> device_transport =
        hardware.make_transport ? hardware.make_transport(*rendezvous_) : nullptr;

    const auto exit_barrier = [&] { rendezvous_->exit_barrier(rank_, layout_.workers()); };
    const auto abandon = [&] { link_.end(current_exit_reason()); };
    std::vector<int> first_ranks;
    first_ranks.reserve(assignment_.machines.size());
    for (const MachineRanks& machine : assignment_.machines)
      first_ranks.push_back(machine.first_rank);
    TraceFiles traces(run_.directory, assignment_);
    try {
      train(run_, std::move(task), std::move(inherited_),
            {.rank = rank_,
             .backend = *hardware.backend,
             .host_transport = host_transport,
             .device_transport = device_transport ? *device_transport : host_transport,
             .stop_requested = [this] { return request() == PauseRequest::save_and_pause; },
             .exit_barrier = exit_barrier,
             .abandon = abandon,
             .heartbeat = link_.heartbeat(),
             .device_index = device_,
             .telemetry = {telemetry_table_, &telemetry_table_->at(device_)},
             .self_test_error = self_test_error,
             .report_faulty_device =
                 [this](const std::string& reason) { reporter_.report_faulty_device(reason); },
             .first_ranks = first_ranks},
            *this, reporter_, traces);
    } catch (...) {
      abandon();
    }
  }

  // Tells the leader which shard to check, so that it need not read the whole checkpoint.
  void report_damage() const {
    try {
      throw;
    } catch (const DamagedShard& error) {
      write_damage(run_.directory.fence(assignment_.generation), {assignment_.step, error.number});
    } catch (...) {  // NOLINT(bugprone-empty-catch): the caller handles it
    }
  }

  ExitReason current_exit_reason() const {
    report_damage();
    ExitReason exit_reason =
        exit_reason_of_worker(worker_name(rank_, own_ranks_.host), run_.directory, link_);
    if (exit_reason.kind == ExitReason::Kind::lost_peer)
      exit_reason.reason += "; its interface is " + interface_.describe();
    return exit_reason;
  }

  const ResolvedRun& run_;  // the phase that it trains in
  const RunSpec& start_spec_;
  const WorkerSetup& hardware_;
  AgentLink& link_;
  std::shared_ptr<TelemetryTable> telemetry_table_;
  double since_save_s_;
  int rank_;
  int device_;
  bool needs_self_test_;
  NetworkInterface interface_;
  RankAssignment assignment_;
  std::shared_ptr<const Readable> source_part_;
  InheritedMemory inherited_;
  const MachineRanks& own_ranks_;
  PeerClient peers_;
  std::unique_ptr<Rendezvous> rendezvous_ = peers_.rendezvous(own_ranks_.address, assignment_);
  WorkerReporter reporter_;
  Layout layout_;
};

}  // namespace

std::string worker_name(int rank, const std::string& host) {
  return fmt::format("worker {} on {}", rank, host);
}

void run_worker(const WorkerContext& context, const WorkerIdentity& order, Channel& to_agent) {
  const std::string name = worker_name(order.rank, host_name());
  std::optional<Inheritance> inheritance;
  std::exception_ptr failure;
  try {
    inheritance.emplace(receive_inheritance(to_agent, order.handovers));
  } catch (...) {
    failure = std::current_exception();
  }
  AgentLink link(to_agent, context.signals, name, context.run.config.cluster.timeout_s);
  try {
    if (failure) std::rethrow_exception(failure);
    TrainingWorker(context, order, std::move(inheritance.value()), link).work();
    fail("it has nothing left to do");
  } catch (...) {
    link.end(exit_reason_of_worker(name, context.run.directory, link));
  }
}

}  // namespace grappe
