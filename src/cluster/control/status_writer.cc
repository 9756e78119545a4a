// The file is replaced atomically, or overwritten in place if the disk has no room for a new one.
#include "cluster/control/status_writer.h"

#include <algorithm>

#include "base/text.h"
#include "cluster/control/generation_files.h"
#include "cluster/control/status.h"
#include "io/system.h"
#include "plan/plan_text.h"

namespace grappe {
namespace {

RunState state_of(const Directive& directive, const RankAssignment& assignment, bool all_started) {
  if (directive.phase == RunPhase::wait) return RunState::waiting;
  if (directive.phase == RunPhase::save) return RunState::saving;
  if (directive.phase == RunPhase::end) {
    if (directive.outcome.code == ExitCode::done) return RunState::finished;
    return directive.outcome.code == ExitCode::stopped ? RunState::stopped : RunState::failed;
  }
  if (directive.phase == RunPhase::train && all_started) return RunState::training;
  const bool is_first = directive.last_loaded == 0 || assignment.is_first;
  return is_first ? RunState::starting : RunState::regrouping;
}

// The workers that have been started in the assignment's generation.
std::vector<WorkerStatus> workers_of(const StoreView& view, const RankAssignment& assignment) {
  std::vector<WorkerStatus> workers;
  if (assignment.plan.empty()) return workers;
  for (const MachineRanks& ranks : assignment.machines) {
    const auto found = view.members.find(ranks.member);
    if (found == view.members.end() || found->second.generation != assignment.generation) continue;
    int rank = ranks.first_rank;
    for (const int pid : found->second.pids)
      workers.push_back({.rank = rank++, .host = ranks.host, .address = ranks.address, .pid = pid});
  }
  return workers;
}

std::vector<MachineStatus> machines_of(const StoreView& view, const RankAssignment& assignment) {
  std::map<std::string, int> workers;  // by member
  if (!assignment.plan.empty()) {
    for (const MachineRanks& ranks : assignment.machines) workers[ranks.member] = ranks.workers;
  }
  std::vector<MachineStatus> machines;
  for (const auto& [id, member] : view.members) {
    MachineRole role = workers.contains(id) ? MachineRole::member : MachineRole::spare;
    if (id == view.leader) role = MachineRole::leader;
    if (member.leaving != Leaving::no) role = MachineRole::leaving;
    machines.push_back({.host = member.host,
                        .address = member.address,
                        .role = role,
                        .sitting_out = member.evicted_devices,
                        .workers = workers[id]});
    if (!member.page.empty()) machines.back().page = member.page;
  }
  std::ranges::stable_sort(machines, {}, &MachineStatus::host);
  return machines;
}

}  // namespace

PublishedStatus describe_run(const StoreView& view, const RankAssignment& assignment,
                             const RunConfig& config) {
  const Directive& directive = view.directive.value();
  const bool has_outcome = directive.phase == RunPhase::wait || directive.phase == RunPhase::end;
  LeaderView run{
      .reason = has_outcome ? directive.outcome.message : join(directive.causes, "; "),
      .steps = config.train.last_step(),
      .generation = directive.generation,
      .layout = assignment.plan.empty() ? "" : decode_plan(assignment.plan).layout.describe(),
      .workers = workers_of(view, assignment),
      .machines = machines_of(view, assignment)};
  const bool all_started = !run.workers.empty() && std::ssize(run.workers) == assignment.workers();
  run.state = state_of(directive, assignment, all_started);
  if (directive.workers > 0) run.wanted_workers = directive.workers;
  if (const double budget_w = directive.budget_or(config.power.budget_w); budget_w > 0)
    run.power_budget_w = budget_w;
  return {.run = std::move(run), .host = host_name(), .has_trained = directive.last_loaded > 0};
}

void write_status(const RunDirectory& directory, const WriteFence& fence, PublishedStatus status) {
  const Session session = status.has_trained ? read_session(fence) : Session();
  status.time = unix_seconds();
  status.began = session.began;
  status.first_step = session.first_step;
  status.claim = directory.claim_id();
  status.has_lock = directory.is_claimed();
  // Trailing spaces reserve disk space, so that the status can still report a full disk.
  constexpr size_t kSpareBytes = 3000;
  std::string text = to_text(status) + "\n";
  try {
    fence.write(directory.status_file(), text + std::string(kSpareBytes, ' '));
  } catch (const StorageFault&) {
    if (directory.is_in_bucket()) throw;
    fence.check();
    File file(directory.status_file().path(), File::Mode::update);
    if (std::ssize(text) > file.size()) throw;
    text.resize(file.size(), ' ');
    file.write(text);
  }
}

}  // namespace grappe
