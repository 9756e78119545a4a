// The JSON that is built here is the run.json that the scripts in page/ draw.
#include "dashboard/overview.h"

#include "cluster/control/generation_files.h"
#include "cluster/control/status.h"
#include "config/settings_text.h"
#include "io/system.h"
#include "plan/plan_text.h"

namespace grappe {
namespace {

// The machines and their workers, from the last rank assignment, which remains after the run ends.
Json machine_map(const WriteFence& fence, const Json& status) {
  const RankAssignment assignment = read_last_assignment(fence).value_or(RankAssignment());
  const Layout layout = assignment.plan.empty() ? Layout() : decode_plan(assignment.plan).layout;
  const Json measured = read_generation_metrics(fence, assignment.generation).workers;

  std::map<std::string, Json> without_ranks;  // by address
  for (const Json& machine : status.at("machines")) without_ranks[machine.at("address")] = machine;
  Json machines = Json::array();
  for (const MachineRanks& machine_ranks : assignment.machines) {
    Json machine = {{"host", machine_ranks.host}, {"role", machines.empty() ? "leader" : "member"}};
    if (auto known = without_ranks.extract(machine_ranks.address)) {
      machine = std::move(known.mapped());
    } else if (!status.at("machines").empty()) {
      machine["role"] = "lost";
    }
    machine["workers"] = Json::array();
    for (int rank = machine_ranks.first_rank;
         rank < machine_ranks.first_rank + machine_ranks.workers; ++rank) {
      const Coordinates at = layout.coordinates(rank);
      Json worker = rank < std::ssize(measured) ? measured[rank] : Json::object();
      worker.update({{"rank", rank},
                     {"data", layout.data_rank(at)},
                     {"stage", at.pipeline},
                     {"tensor", at.tensor},
                     {"context", layout.context_rank(at)},
                     {"expert", layout.expert_rank(at)}});
      machine["workers"].push_back(std::move(worker));
    }
    machines.push_back(std::move(machine));
  }
  for (auto& [address, machine] : without_ranks) {
    machine["workers"] = Json::array();
    machines.push_back(std::move(machine));
  }
  return {{"layout", assignment.plan.empty() ? "" : layout.describe()},
          {"degrees",
           {{"data", layout.data()},
            {"stage", layout.mesh.pipeline},
            {"tensor", layout.mesh.tensor},
            {"context", layout.mesh.context},
            {"expert", layout.mesh.expert}}},
          {"machines", std::move(machines)}};
}

// A run of format 1 has none, and a damaged file must not hide the rest of the page.
Json settings_of(const RunDirectory& directory) {
  try {
    return flat_settings(directory.settings_file().read_if_there(kMaxJsonBytes));
  } catch (const InputError&) {
    return Json::object();
  }
}

}  // namespace

std::string Overview::name() const {
  return (absolute_location(directory_.path()) / "").parent_path().filename();
}

Json Overview::figures() {
  const RunStatus status = read_status(directory_, &history_);
  events_.refresh();
  const auto& spans = history_.spans();
  return {
      {"name", name()},
      {"time", unix_seconds()},
      {"is_live", status.is_live()},
      {"status", status},
      {"last_step", spans.empty() ? Json() : Json::parse(spans.back().last_line, nullptr, false)},
      {"last_start", events_.last("start")},
      {"last_eval", events_.last("eval")},
      {"last_checkpoint", events_.last("checkpoint")},
      {"event_counts", events_.counts()},
      {"steps_lost", events_.steps_lost()}};
}

Json Overview::whole() {
  Json all = figures();
  if (all["last_step"].is_discarded()) all["last_step"] = nullptr;
  all["curves"] = history_.columns();
  all["held_out"] = Json::array();
  all["held_out_sets"] = Json::object();
  for (const auto& [step, event] : events_.evaluations()) {
    all["held_out"].push_back({step, member(event, "loss")});
    for (const auto& [name, score] : member(event, "sets").items())
      all["held_out_sets"][name].push_back({step, member(score, "loss")});
  }
  all["settings"] = settings_of(directory_);
  all["incidents"] = incidents();
  const WriteFence fence = directory_.fence(directory_.fence(0).holder());
  all["map"] = machine_map(fence, all["status"]);
  all["timeline"] = read_timeline(fence);
  all["status"].erase("workers");  // the map has them
  return all;
}

Json Overview::incidents() const {
  Json all = events_.incidents();
  for (Json& incident : all) {
    if (incident["step"].is_null()) incident["step"] = history_.step_near(incident["time"]);
  }
  return all;
}

}  // namespace grappe
