// Converts the status to and from JSON, in which an absent value is null.
#include "cluster/control/run_status.h"

namespace grappe {
namespace {

// A field that an older leader did not write keeps its default.
template <class T>
void read_member(const Json& json, const char* key, T& value) {
  if (const Json& given = member(json, key); !given.is_null()) given.get_to(value);
}

}  // namespace

NLOHMANN_JSON_SERIALIZE_ENUM(RunState, {{RunState::starting, "starting"},
                                        {RunState::training, "training"},
                                        {RunState::regrouping, "regrouping"},
                                        {RunState::saving, "saving"},
                                        {RunState::waiting, "waiting"},
                                        {RunState::queued, "queued"},
                                        {RunState::finished, "finished"},
                                        {RunState::stopped, "stopped"},
                                        {RunState::failed, "failed"},
                                        {RunState::interrupted, "interrupted"}})
NLOHMANN_JSON_SERIALIZE_ENUM(MachineRole, {{MachineRole::leader, "leader"},
                                           {MachineRole::member, "member"},
                                           {MachineRole::spare, "spare"},
                                           {MachineRole::leaving, "leaving"}})

std::string name_of(RunState state) { return Json(state); }

std::string name_of(MachineRole role) { return Json(role); }

void to_json(Json& json, const WorkerStatus& worker) {
  json = worker.figures;
  json.update({{"rank", worker.rank},
               {"host", worker.host},
               {"address", worker.address},
               {"pid", worker.pid}});
}

void from_json(const Json& json, WorkerStatus& worker) {
  read_member(json, "rank", worker.rank);
  read_member(json, "host", worker.host);
  read_member(json, "address", worker.address);
  read_member(json, "pid", worker.pid);
}

void to_json(Json& json, const MachineStatus& machine) {
  json = {
      {"host", machine.host}, {"address", machine.address},         {"role", machine.role},
      {"page", machine.page}, {"sitting_out", machine.sitting_out}, {"workers", machine.workers}};
}

void from_json(const Json& json, MachineStatus& machine) {
  read_member(json, "host", machine.host);
  read_member(json, "address", machine.address);
  read_member(json, "role", machine.role);
  read_member(json, "page", machine.page);
  read_member(json, "sitting_out", machine.sitting_out);
  read_member(json, "workers", machine.workers);
}

void to_json(Json& json, const OutageStatus& outage) {
  json = {{"of", outage.of},
          {"reason", outage.reason},
          {"hosts", outage.hosts},
          {"machines", outage.machines},
          {"seconds", outage.seconds}};
}

void from_json(const Json& json, OutageStatus& outage) {
  read_member(json, "of", outage.of);
  read_member(json, "reason", outage.reason);
  read_member(json, "hosts", outage.hosts);
  read_member(json, "machines", outage.machines);
  read_member(json, "seconds", outage.seconds);
}

void to_json(Json& json, const LeaderView& run) {
  json = {{"state", run.state},
          {"reason", run.reason},
          {"steps", run.steps},
          {"total_tokens", run.total_tokens},
          {"phase", run.phase},
          {"generation", run.generation},
          {"wanted_workers", run.wanted_workers},
          {"power_budget_w", run.power_budget_w},
          {"layout", run.layout},
          {"workers", run.workers},
          {"machines", run.machines},
          {"outages", run.outages}};
}

void from_json(const Json& json, LeaderView& run) {
  read_member(json, "state", run.state);
  read_member(json, "reason", run.reason);
  read_member(json, "steps", run.steps);
  read_member(json, "total_tokens", run.total_tokens);
  read_member(json, "phase", run.phase);
  read_member(json, "generation", run.generation);
  read_member(json, "wanted_workers", run.wanted_workers);
  read_member(json, "power_budget_w", run.power_budget_w);
  read_member(json, "layout", run.layout);
  read_member(json, "workers", run.workers);
  read_member(json, "machines", run.machines);
  read_member(json, "outages", run.outages);
}

void to_json(Json& json, const PublishedStatus& status) {
  json = status.run;
  json["format_version"] = kStatusVersion;
  json.update({{"host", status.host},
               {"cluster", status.cluster},
               {"has_left", status.has_left},
               {"has_trained", status.has_trained},
               {"time", status.time},
               {"began", status.began},
               {"first_step", status.first_step},
               {"claim", status.claim},
               {"has_lock", status.has_lock}});
}

void from_json(const Json& json, PublishedStatus& status) {
  json.get_to(status.run);
  read_member(json, "host", status.host);
  read_member(json, "cluster", status.cluster);
  read_member(json, "has_left", status.has_left);
  read_member(json, "has_trained", status.has_trained);
  read_member(json, "time", status.time);
  read_member(json, "began", status.began);
  read_member(json, "first_step", status.first_step);
  read_member(json, "claim", status.claim);
  read_member(json, "has_lock", status.has_lock);
}

void to_json(Json& json, const RunStatus& status) {
  to_json(json, static_cast<const LeaderView&>(status));
  json.update({{"step", status.step},
               {"step_age_s", status.step_age_s},
               {"loss", status.loss},
               {"lr", status.lr},
               {"grad_norm", status.grad_norm},
               {"tokens", status.tokens},
               {"epoch", status.epoch},
               {"time_left_s", status.time_left_s},
               {"tokens_per_s", status.tokens_per_s},
               {"mfu", status.mfu},
               {"watts", status.watts},
               {"joules_per_token", status.joules_per_token},
               {"goodput", status.goodput},
               {"checkpoint_step", status.checkpoint_step},
               {"checkpoint_age_s", status.checkpoint_age_s},
               {"network", status.network}});
  json["quarantine"] = Json::array();
  for (const FaultyDevice& device : status.quarantine)
    json["quarantine"].push_back(to_json(device));
}

}  // namespace grappe
