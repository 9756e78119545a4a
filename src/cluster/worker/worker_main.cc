// A worker opens its starting state, connects to its peers, and runs the training loop.
#include "cluster/worker/worker_main.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "cluster/control/generation_files.h"
#include "cluster/snapshots/peer_client.h"
#include "cluster/snapshots/snapshot_store.h"
#include "cluster/worker/peer_probe.h"
#include "cluster/worker/trace_files.h"
#include "cluster/worker/worker_reporter.h"
#include "comm/host/host_transport.h"
#include "health/checks/self_test.h"
#include "plan/plan_text.h"
#include "train/checkpoint_saver.h"
#include "train/training_loop.h"

namespace grappe {
namespace {

RankAssignment assignment_of(const RunDirectory& directory, int64_t generation) {
  std::optional<RankAssignment> assignment = read_assignment(directory.fence(generation));
  if (!assignment) throw PeerError("a later generation has the run directory");
  return std::move(*assignment);
}

// Must be called from a catch block. In a live run, a storage error counts as an outage, never as
// bad input or a crash.
ExitReason exit_reason_of_worker(const std::string& name, const RunDirectory& directory,
                                 AgentLink& link) {
  try {
    throw;
  } catch (const std::exception& error) {
    // The leader has just found the checkpoint intact, and will check it again.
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
  TrainingWorker(const WorkerContext& context, const WorkerIdentity& order, AgentLink& link)
      : run_(context.run),
        hardware_(context.hardware),
        link_(link),
        telemetry_table_(context.telemetry_table),
        since_save_s_(order.since_save_s),
        rank_(order.rank),
        device_(order.device),
        needs_self_test_(order.needs_self_test && run_.config.health.self_test),
        interface_(order.interface),
        assignment_(link.heartbeat()->waiting(
            [&] { return assignment_of(run_.directory, order.generation); })),
        own_ranks_(assignment_.machines.at(order.machine)),
        other_machines_(addresses_after(order.machine, assignment_.machines)),
        peers_(context.secret, interface_, run_.config.cluster.timeout_s),
        reporter_(link, assignment_, run_.directory.fence(assignment_.generation), interface_) {}

  void work() {
    link_.heartbeat()->is_saving = assignment_.plan.empty();
    const std::vector<std::shared_ptr<const Readable>> snapshot_parts = open_snapshots();
    WorkerTask task{.generation = assignment_.generation,
                    .spec = run_.spec,
                    .step = assignment_.step,
                    .saved_step = assignment_.directive.saved_step,
                    .since_save_s = since_save_s_,
                    .shares_directory = assignment_.machines.size() > 1};
    task.spec.numerics = decode_numerics(assignment_.directive.choices);
    if (!snapshot_parts.empty())
      task.recent =
          link_.heartbeat()->waiting([&] { return recent_steps_of(*snapshot_parts.front()); });
    if (assignment_.plan.empty()) {  // this worker only saves the snapshot as a checkpoint
      link_.heartbeat()->waiting(
          [&] { save_snapshot(run_.config, run_.directory, task, snapshot_parts); });
      on_saved(assignment_.step);
      return leave(false);
    }
    task.plan = decode_plan(assignment_.plan);
    task.state = link_.heartbeat()->waiting([&] { return open_state(snapshot_parts); });
    layout_ = task.plan.layout;
    train_as(std::move(task));
  }

  PauseRequest request() const override { return link_.request(); }
  void set_exit_snapshotter(AgentLink::ExitSnapshotter snapshotter) override {
    link_.set_exit_snapshotter(std::move(snapshotter));
  }

  void keep(const SnapshotPartId& name, const File& part) override {
    link_.send(messages::SnapshotTaken{name}, &part);
  }

  void replicate(const SnapshotPartId& name, int64_t bytes) override {
    if (other_machines_.empty()) return;
    peers_.send_snapshot(other_machines_.front(), {name, bytes}, own_ranks_.address);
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
    if (assignment_.is_first) return;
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
  Session session() const { return read_session(run_.directory.fence(assignment_.generation)); }

  const char* source_name() const {
    if (assignment_.source.parts > 0)
      return assignment_.source.is_just_in_time ? "replica" : "snapshot";
    return assignment_.step > 0 ? "disk" : "initial";
  }

  // Opens each part on this machine if it is here. Otherwise the ranks spread their reads over the
  // machines that hold it.
  std::vector<std::shared_ptr<const Readable>> open_snapshots() {
    std::vector<std::shared_ptr<const Readable>> snapshot_parts;
    for (SnapshotHolders holders : assignment_.holders) {
      std::vector<std::string>& addresses = holders.addresses;
      auto preferred = std::ranges::find(addresses, own_ranks_.address);
      if (preferred == addresses.end())
        preferred = addresses.begin() + rank_ % std::ssize(addresses);
      std::ranges::rotate(addresses, preferred);
      snapshot_parts.push_back(peers_.open_snapshot(
          {assignment_.source, static_cast<int>(snapshot_parts.size())}, holders));
    }
    return snapshot_parts;
  }

  std::shared_ptr<const ShardedState> open_state(
      std::span<const std::shared_ptr<const Readable>> snapshot_parts) const {
    if (assignment_.step == 0) return nullptr;
    if (snapshot_parts.empty()) {
      return std::make_shared<Checkpoint>(
          run_.directory.checkpoints().open(assignment_.step, Checkpoint::Verify::on_read));
    }
    const auto state = std::make_shared<ShardedState>();
    for (const auto& part : snapshot_parts) state->add_shard(part, slices_in_header(*part));
    return state;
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

  void train_as(WorkerTask task) {
    const WorkerSetup hardware = hardware_.resized(own_ranks_.workers);
    if (layout_.workers() > 1) hardware.prepare_for_peers();
    const std::string self_test_error = needs_self_test_ ? test_device(*hardware.backend) : "";
    const std::unique_ptr<Rendezvous> rendezvous =
        peers_.rendezvous(assignment_.machines[0].address, assignment_.generation);
    const std::chrono::duration<double> timeout(std::max(10.0, run_.config.cluster.timeout_s));
    const std::unique_ptr<Transport> host_transport = make_host_transport(
        *rendezvous, {.address = interface_.ip,
                      .deadline = kCollectiveDeadline,
                      .connect_deadline = std::chrono::ceil<std::chrono::milliseconds>(timeout)});
    ::setenv("NCCL_SOCKET_IFNAME", ("=" + interface_.name).c_str(), 0);
    const std::unique_ptr<Transport> device_transport =
        hardware.make_transport ? hardware.make_transport(*rendezvous) : nullptr;

    const auto exit_barrier = [&] { rendezvous->exit_barrier(rank_, layout_.workers()); };
    const auto abandon = [&] { link_.end(current_exit_reason()); };
    const bool probes = rank_ == own_ranks_.first_rank;  // one worker does, for its machine
    const PeerProbe probe(
        probes ? other_machines_ : std::vector<std::string>(), *link_.heartbeat(),
        run_.config.cluster.timeout_s,
        [this](const std::string& address) { peers_.ping(address, ""); },
        [this](const std::string& reason) {
          link_.end(
              {ExitReason::Kind::lost_peer,
               fmt::format("{} is cut off: {}", worker_name(rank_, own_ranks_.host), reason)});
        });
    TraceFiles traces(run_.directory, assignment_);
    try {
      train(run_, std::move(task),
            {.rank = rank_,
             .backend = *hardware.backend,
             .host_transport = *host_transport,
             .device_transport = device_transport ? *device_transport : *host_transport,
             .stop_requested = [this] { return request() == PauseRequest::save_and_pause; },
             .exit_barrier = exit_barrier,
             .abandon = abandon,
             .heartbeat = link_.heartbeat(),
             .device_index = device_,
             .telemetry = {telemetry_table_, &telemetry_table_->at(device_)},
             .self_test_error = self_test_error,
             .report_faulty_device =
                 [this](const std::string& reason) { reporter_.report_faulty_device(reason); }},
            *this, reporter_, traces);
    } catch (...) {
      abandon();
    }
  }

  ExitReason current_exit_reason() const {
    ExitReason exit_reason =
        exit_reason_of_worker(worker_name(rank_, own_ranks_.host), run_.directory, link_);
    if (exit_reason.kind == ExitReason::Kind::lost_peer)
      exit_reason.reason += "; its interface is " + interface_.describe();
    return exit_reason;
  }

  const ResolvedRun& run_;
  const WorkerSetup& hardware_;
  AgentLink& link_;
  std::shared_ptr<TelemetryTable> telemetry_table_;
  double since_save_s_;
  int rank_;
  int device_;
  bool needs_self_test_;
  NetworkInterface interface_;
  RankAssignment assignment_;
  const MachineRanks& own_ranks_;
  std::vector<std::string> other_machines_;
  PeerClient peers_;
  WorkerReporter reporter_;
  Layout layout_;
};

}  // namespace

std::string worker_name(int rank, const std::string& host) {
  return fmt::format("worker {} on {}", rank, host);
}

void run_worker(const WorkerContext& context, const WorkerIdentity& order, Channel& to_agent) {
  const std::string name = worker_name(order.rank, host_name());
  AgentLink link(to_agent, context.signals, name, context.run.config.cluster.timeout_s);
  try {
    TrainingWorker(context, order, link).work();
    fail("it has nothing left to do");
  } catch (...) {
    link.end(exit_reason_of_worker(name, context.run.directory, link));
  }
}

}  // namespace grappe
