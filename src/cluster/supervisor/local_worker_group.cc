// Each worker comes from the fork server, and reports through a channel of its own.
#include "cluster/supervisor/local_worker_group.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include <sys/epoll.h>
#include "base/text.h"
#include "cluster/control/generation_files.h"
#include "cluster/worker/worker_main.h"
#include "io/console.h"
#include "plan/plan_text.h"

namespace grappe {
namespace {

// After this many timeouts of silence, a killed process is assumed to be blocked in the kernel.
constexpr double kUnkillableTimeouts = 7;

template <class... Handlers>
struct Overloads : Handlers... {  // NOLINT(misc-multiple-inheritance)
  using Handlers::operator()...;
};
template <class... Handlers>
Overloads(Handlers...) -> Overloads<Handlers...>;

// Whether the process died of a fault in its own code. That excludes SIGKILL, which comes from
// outside, and SIGBUS, which comes from a mapped file.
bool is_fault(int status) {
  constexpr std::array kFaults = {SIGSEGV, SIGILL, SIGFPE, SIGABRT};
  return WIFSIGNALED(status) && std::ranges::count(kFaults, WTERMSIG(status)) > 0;
}

}  // namespace

LocalWorkerGroup::LocalWorkerGroup(const ResolvedRun& run, std::string member,
                                   NetworkInterface interface, ForkServer& fork_server,
                                   SnapshotStore& snapshot_store, DevicePool& pool,
                                   DeviceMonitor& monitor, StorageProbe& storage)
    : run_(run),
      member_(std::move(member)),
      interface_(std::move(interface)),
      fork_server_(fork_server),
      snapshot_store_(snapshot_store),
      pool_(pool),
      monitor_(monitor),
      storage_(storage),
      memory_(snapshot_store),
      ready_channels_("epoll", ::epoll_create1(EPOLL_CLOEXEC)) {
  if (descriptor() < 0) fail("cannot make an epoll descriptor. Raise `ulimit -n`");
}

std::vector<int> LocalWorkerGroup::start(int64_t generation) {
  const std::optional<RankAssignment> assignment =
      read_assignment(run_.directory.fence(generation));
  if (assignment) {
    if (!assignment->plan.empty()) peers_.clear();
    for (const MachineRanks& each : assignment->machines) peers_.insert(each.address);
    for (const SnapshotHolders& part : assignment->holders)
      peers_.insert(part.addresses.begin(), part.addresses.end());
    saved_step_ = assignment->directive.saved_step;
    if (saved_step_ >= assignment->step) problems_.clear();
  }
  problems_.erase(Outage::logs);
  const MachineRanks* machine_ranks = assignment ? assignment->ranks_of(member_) : nullptr;
  // A device may have gone since the leader counted it. The leader then plans again.
  const bool trains_here = machine_ranks != nullptr && !assignment->plan.empty();
  const auto devices = pool_.take(trains_here ? machine_ranks->workers : 0);
  devices_ = devices.value_or(std::vector<int>());
  monitor_.set_devices(devices_, assignment ? assignment->workers() : 0);
  crashes_.clear();
  if (assignment) memory_.begin_generation(*assignment, machine_ranks);
  if (machine_ranks == nullptr || !devices) return {};
  if (machine_ranks->first_rank > 0 && trains_here) {
    note("from step {}, this machine runs {} of {}, from rank {}; {} leads, and shows the progress",
         assignment->step, count_of(machine_ranks->workers, "worker"), assignment->workers(),
         machine_ranks->first_rank, assignment->machines[0].host);
  }
  generation_ = generation;
  are_interrupted_ = false;
  has_room_for_snapshot_ =
      assignment->plan.empty() || decode_plan(assignment->plan).has_room_for_snapshot;
  try {
    spawn_workers(*assignment, *machine_ranks);
  } catch (const std::exception&) {
    for (const Process& worker : workers_) stop_watching(worker);
    workers_.clear();
    throw;
  }
  std::vector<int> pids;
  pids.reserve(workers_.size());
  for (const Process& worker : workers_) pids.push_back(worker.child.pid());
  return pids;
}

void LocalWorkerGroup::spawn_workers(const RankAssignment& assignment,
                                     const MachineRanks& machine_ranks) {
  // The workers need no storage request for it.
  const auto assignment_file = std::make_shared<File>(File::in_memory(0));
  const std::string text = encode(assignment);
  assignment_file->write_at(0, std::as_bytes(std::span(text)));
  for (int index = 0; index < machine_ranks.workers; ++index) {
    const int rank = machine_ranks.first_rank + index;
    const int device = devices_.empty() ? -1 : devices_[index];
    RankMemory::Handovers handovers = memory_.handovers_for(rank, assignment);
    handovers.emplace_back(Handover{Handover::Kind::assignment}, assignment_file);
    auto [child, channel] = fork_server_.spawn(
        {.generation = assignment.generation,
         .machine = static_cast<size_t>(&machine_ranks - assignment.machines.data()),
         .rank = rank,
         .device = device,
         .needs_self_test = device >= 0 && pool_.needs_self_test(device),
         .since_save_s = since_save_.seconds(),
         .interface = interface_,
         .handovers = static_cast<int>(handovers.size())});
    for (const auto& [handover, file] : handovers)
      channel.send(encode_handover(handover), file.get());
    Process& worker = workers_.emplace_back(Process{.name = worker_name(rank, machine_ranks.host),
                                                    .child = std::move(child),
                                                    .channel = std::move(channel),
                                                    .rank = rank,
                                                    .device = device});
    epoll_event event{.events = EPOLLIN, .data = {.ptr = &worker}};
    ::epoll_ctl(descriptor(), EPOLL_CTL_ADD, worker.channel.socket().descriptor(), &event);
  }
}

void LocalWorkerGroup::pause(bool saves) {
  if (!workers_.empty())
    workers_.front().channel.send(saves ? AgentCommand::save_and_pause : AgentCommand::pause);
}

void LocalWorkerGroup::interrupt() {
  are_interrupted_ = true;
  for (const Process& worker : workers_) worker.channel.send(AgentCommand::interrupt);
}

void LocalWorkerGroup::interrupt_after_save(bool cuts_save_short) {
  if (!has_room_for_snapshot_) return;
  if (cuts_save_short) return interrupt();
  for (const Process& worker : workers_) worker.channel.send(AgentCommand::interrupt_after_save);
}

void LocalWorkerGroup::evict(int worker, const std::string& reason) {
  pool_.evict(devices_.at(worker), reason);
  pause(false);
}

void LocalWorkerGroup::count_crash() {
  if (crashes_.size() == 1) pool_.count_crash(crashes_[0].first, crashes_[0].second);
}

void LocalWorkerGroup::keep_only(std::span<const SnapshotId> sets, int64_t generation) {
  snapshot_store_.forget_if([&](const SnapshotId& set) {
    return set.generation < generation && std::ranges::count(sets, set) == 0;
  });
}

void LocalWorkerGroup::read_messages(Process& worker, Agent& agent) {
  while (std::optional<Channel::Message> message = worker.channel.receive(0)) {
    worker.silent_s = 0;
    const Overloads handlers{
        [](const messages::Alive& /*alive*/) {},
        [&](const messages::SelfTestPassed& /*passed*/) { pool_.on_tested(worker.device); },
        [&](const messages::StateLoaded& /*loaded*/) { agent.on_loaded(); },
        [&](const messages::SnapshotTaken& taken) {
          if (message->file)
            snapshot_store_.add(taken.id, held_for_long(std::move(*message->file)));
        },
        [&](const messages::StateShared& shared) {
          if (message->file) memory_.add_state(worker.rank, shared, std::move(*message->file));
        },
        [&](const messages::ScratchShared& /*shared*/) {
          if (message->file) memory_.add_scratch(worker.rank, std::move(*message->file));
        },
        [&](const messages::BufferShared& /*shared*/) {
          if (message->file) memory_.add_buffer(worker.rank, std::move(*message->file));
        },
        [&](const messages::OlderSnapshotsObsolete& obsolete) {
          // Every worker says so, and the first is enough.
          if (std::exchange(newest_complete_, obsolete.kept) == obsolete.kept) return;
          snapshot_store_.forget_if(
              [&](const SnapshotId& id) { return id.is_replaced_by(obsolete.kept); });
        },
        [&](const messages::CheckpointSaved& saved) {
          saved_step_ = saved.step;
          since_save_ = {};
          problems_.erase(Outage::checkpoint);
        },
        [&](const messages::DeviceFaulty& fault) { pool_.quarantine(worker.device, fault.reason); },
        [&](const messages::StragglerFound& found) { agent.on_straggler(found.straggler); },
        [&](const messages::FileUnreadable& file) { storage_.watch_file(file.path, file.reason); },
        [&](const messages::OutageChanged& change) { on_outage(change.outage, change.reason); },
        [&](const messages::SignalReceived& signal) { signal_ = signal.number; },
        [&](const messages::Exiting& exiting) {
          if (exiting.reason.kind > worker.exit_reason.kind) worker.exit_reason = exiting.reason;
        },
        [&](const messages::Exited& /*exited*/) { worker.is_exiting = true; }};
    std::visit(handlers, decode_message(message->body));
  }
  if (worker.channel.is_closed()) stop_watching(worker);
}

void LocalWorkerGroup::stop_watching(const Process& worker) const {
  ::epoll_ctl(descriptor(), EPOLL_CTL_DEL, worker.channel.socket().descriptor(), nullptr);
}

void LocalWorkerGroup::on_outage(Outage outage, const std::string& reason) {
  problems_[outage] = reason;
  if (reason.empty()) problems_.erase(outage);
}

void LocalWorkerGroup::on_ended(Process& worker, int status) {
  ExitReason& exit_reason = worker.exit_reason;
  const bool gave_no_reason = exit_reason.kind == ExitReason::Kind::none;
  const bool died_unexpectedly = status != 0 && exit_reason.kind < ExitReason::Kind::crashed;
  const bool is_killed_from_outside =
      WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL && (gave_no_reason || worker.was_silent);
  const bool is_blameless =
      exit_reason.takes_snapshot() || exit_reason.kind == ExitReason::Kind::paused;
  if (is_killed_from_outside || (is_blameless && !is_fault(status)))
    memory_.keep_state(worker.rank, generation_);
  if (gave_no_reason || died_unexpectedly) {
    exit_reason = {.kind = ExitReason::Kind::crashed,
                   .reason = worker.name + " " + describe_status(status),
                   .blames_device = is_fault(status)};
  }
  if (exit_reason.kind == ExitReason::Kind::no_storage && worker.device < 0)
    on_outage(Outage::checkpoint, exit_reason.reason);
  if (exit_reason.kind != ExitReason::Kind::crashed || worker.device < 0) return;
  pool_.on_crash(worker.device);
  crashes_.emplace_back(worker.device, exit_reason.reason);
}

// The state on a faulty device cannot be trusted, so its worker is killed without a snapshot.
void LocalWorkerGroup::kill_workers_on_faulty_devices() {
  for (const auto& [device, reason, is_fatal] : monitor_.take_faults()) {
    if (is_fatal) pool_.quarantine(device, reason);
    for (Process& worker : workers_) {
      if (worker.device != device) continue;
      worker.exit_reason.blames_device &= is_fatal;
      if (worker.exit_reason.kind >= ExitReason::Kind::crashed) continue;
      worker.exit_reason = {ExitReason::Kind::crashed,
                            worker.name + " is ended, since its device " +
                                (is_fatal ? "is faulty" : "reports " + reason)};
      worker.child.kill();
    }
  }
}

// Without the store, the fence is a machine's only way to learn that a later generation has begun.
void LocalWorkerGroup::check_fence() {
  if (!workers_.empty() && !are_interrupted_ && storage_.fence_holder() > generation_) interrupt();
}

// A worker that is blocked in the kernel counts as ended, so that this machine can go on serving
// its snapshots.
bool LocalWorkerGroup::has_ended(Process& worker, std::optional<int> status, Agent& agent) {
  const double timeout_s = run_.config.cluster.timeout_s;
  if (status) {
    on_ended(worker, *status);
    return true;
  }
  if (worker.silent_s <= timeout_s) return false;
  if (!worker.channel.is_closed() && !worker.is_exiting) {
    if (worker.exit_reason.kind < ExitReason::Kind::crashed) {
      worker.was_silent = true;
      worker.exit_reason = {ExitReason::Kind::crashed,
                            fmt::format("{} (process {}) is stuck: it has been silent for {:g} s",
                                        worker.name, worker.child.pid(), timeout_s)};
    }
    worker.child.kill();
  }
  const bool has_storage_outage = !storage_.problems().empty();
  const double give_up_s = (has_storage_outage ? 2 : kUnkillableTimeouts) * timeout_s;
  if (worker.silent_s < give_up_s) return false;
  if (!has_storage_outage) {
    agent.on_unfit(fmt::format(
        "{} (process {}) does not end when killed. Check this machine's driver and mounts",
        worker.name, worker.child.pid()));
  }
  // With SIGKILL pending, a process runs none of its own code again. A GPU may still be copying.
  on_ended(worker, 0);
  memory_.abandon(worker.rank);
  unkillable_.push_back(std::move(worker.child));
  return true;
}

int LocalWorkerGroup::poll(Agent& agent, double seconds) {
  kill_workers_on_faulty_devices();
  std::array<epoll_event, kMaxLocalWorkers> events{};
  const int ready = ::epoll_wait(descriptor(), events.data(), events.size(), 0);
  for (int i = 0; i < ready; ++i) static_cast<Process*>(events.at(i).data.ptr)->is_readable = true;
  // A process may end without closing its channel, if a child of it has that open too.
  constexpr double kFullPollSeconds = 0.25;
  const bool polls_all = since_full_poll_.seconds() > kFullPollSeconds;
  if (polls_all) since_full_poll_ = {};
  workers_.remove_if([&](Process& worker) {
    worker.silent_s += seconds;
    const bool has_news = std::exchange(worker.is_readable, false) || worker.channel.is_closed();
    const std::optional<int> status = has_news || polls_all ? worker.child.status() : std::nullopt;
    if (has_news || status) read_messages(worker, agent);
    if (!has_ended(worker, status, agent)) return false;
    stop_watching(worker);
    agent.on_worker_ended(worker.exit_reason);
    return true;
  });
  unkillable_.remove_if([](ChildProcess& child) { return child.status().has_value(); });
  fork_server_.maintain();
  check_fence();
  if (const std::optional<DeviceOffer> offer = pool_.take_updates()) agent.on_offer(*offer);
  agent.on_power_sensor(monitor_.measures_power());
  if (const auto& directive = agent.view().directive)
    monitor_.set_budget(directive->budget_or(run_.config.power.budget_w));
  return std::exchange(signal_, 0);
}

}  // namespace grappe
