#include "cluster/control/status_writer.h"

#include <algorithm>

#include "base/text.h"
#include "cluster/control/generation_files.h"
#include "cluster/control/status.h"
#include "io/system.h"
#include "plan/plan_text.h"

namespace grappe {
namespace {

const char* state_of(const Directive& directive, const RankAssignment& assignment,
                     bool all_started) {
  switch (directive.phase) {
    case RunPhase::wait: return "waiting";
    case RunPhase::save: return "saving";
    case RunPhase::end:
      return directive.outcome.code == ExitCode::done      ? "finished"
             : directive.outcome.code == ExitCode::stopped ? "stopped"
                                                           : "failed";
    default:
      if (directive.phase == RunPhase::train && all_started) return "training";
      return directive.last_loaded == 0 || assignment.is_first ? "starting" : "regrouping";
  }
}

}  // namespace

Json describe_run(const StoreView& view, const RankAssignment& assignment,
                  const RunConfig& config) {
  const Directive& directive = view.directive.value();
  Json workers = Json::array();
  std::map<std::string, int> assigned;
  for (const MachineRanks& machine_ranks : assignment.machines) {
    const auto found = view.members.find(machine_ranks.member);
    if (found == view.members.end() || assignment.plan.empty()) continue;
    assigned[machine_ranks.member] = machine_ranks.workers;
    if (found->second.generation != assignment.generation) continue;
    int rank = machine_ranks.first_rank;
    for (const int pid : found->second.pids)
      workers.push_back({{"rank", rank++},
                         {"host", machine_ranks.host},
                         {"address", machine_ranks.address},
                         {"pid", pid}});
  }
  Json machines = Json::array();
  for (const auto& [id, machine] : view.members) {
    const char* role = machine.leaving != Leaving::no ? "leaving"
                       : id == view.leader            ? "leader"
                       : assigned.contains(id)        ? "member"
                                                      : "spare";
    machines.push_back({{"host", machine.host},
                        {"address", machine.address},
                        {"role", role},
                        {"page", machine.page.empty() ? Json() : Json(machine.page)},
                        {"sitting_out", machine.evicted_devices},
                        {"workers", assigned[id]}});
  }
  std::ranges::stable_sort(machines.get_ref<Json::array_t&>(), {},
                           [](const Json& machine) { return machine["host"].get<std::string>(); });
  const double budget_w = directive.budget_or(config.power.budget_w);
  const bool has_outcome = directive.phase == RunPhase::wait || directive.phase == RunPhase::end;
  return {{"format_version", kStatusVersion},
          {"state", state_of(directive, assignment,
                             !workers.empty() && std::ssize(workers) == assignment.workers())},
          {"reason", has_outcome ? directive.outcome.message : join(directive.causes, "; ")},
          {"steps", config.train.last_step()},
          {"generation", directive.generation},
          {"wanted_workers", directive.workers > 0 ? Json(directive.workers) : Json()},
          {"power_budget_w", budget_w > 0 ? Json(budget_w) : Json()},
          {"layout", assignment.plan.empty() ? "" : decode_plan(assignment.plan).layout.describe()},
          {"has_trained", directive.last_loaded > 0},
          {"host", host_name()},
          {"workers", workers},
          {"machines", machines}};
}

void write_status(const RunDirectory& directory, const Fence& fence, Json description) {
  const Session session = description["has_trained"] == true ? read_session(fence) : Session();
  description.erase("has_trained");
  description.update({{"time", unix_seconds()},
                      {"began", session.began},
                      {"first_step", session.first_step},
                      {"claim", directory.claim_id()},
                      {"has_lock", directory.is_claimed()}});
  // The spaces keep room, so that it can still say that the disk is full.
  constexpr size_t kSpareBytes = 3000;
  std::string text = to_text(description) + "\n";
  try {
    fence.write(directory.status_file(), text + std::string(kSpareBytes, ' '));
  } catch (const StorageFault&) {
    fence.check();
    File file(directory.status_file(), File::Mode::update);
    if (std::ssize(text) > file.size()) throw;
    text.resize(file.size(), ' ');
    file.write(text);
  }
}

}  // namespace grappe
