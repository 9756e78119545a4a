// A run's status: what its leader publishes, and what `grappe status` makes of that.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "health/quarantine.h"
#include "observe/worker_metrics.h"

namespace grappe {

enum class RunState : uint8_t {
  starting,
  training,
  regrouping,
  saving,
  waiting,
  queued,
  finished,
  stopped,
  failed,
  interrupted
};
enum class MachineRole : uint8_t { leader, member, spare, leaving };

std::string name_of(RunState state);
std::string name_of(MachineRole role);
constexpr bool is_live(RunState state) { return state < RunState::finished; }

struct WorkerStatus {
  int rank = 0;
  std::string host{};
  std::string address{};
  int pid = 0;
  WorkerMetrics figures{};
};

struct MachineStatus {
  std::string host{};
  std::string address{};
  MachineRole role = MachineRole::member;
  std::optional<std::string> page{};       // the URL of its dashboard
  std::vector<std::string> sitting_out{};  // evicted devices; the name is the JSON key's
  int workers = 0;
};

struct OutageStatus {
  std::string of{};  // the name of an Outage
  std::string reason{};
  std::vector<std::string> hosts{};  // the first few
  int machines = 0;
  double seconds = 0;
};

// What the leader knows of the run.
struct LeaderView {
  RunState state = RunState::starting;
  std::string reason{};
  std::optional<int64_t> steps{};
  std::optional<int64_t> total_tokens{};  // at the last step
  std::optional<int> phase{};             // from 1, in a run that has several
  std::optional<int64_t> generation{};
  std::optional<int> wanted_workers{};
  std::optional<double> power_budget_w{};
  std::string layout{};
  std::vector<WorkerStatus> workers{};
  std::vector<MachineStatus> machines{};
  std::vector<OutageStatus> outages{};
};

constexpr int kStatusVersion = 1;

// The contents of status.json.
struct PublishedStatus {
  LeaderView run{};
  std::string host{};     // the leader's
  std::string cluster{};  // its key prefix in the store
  bool has_left = false;
  bool has_trained = false;
  // write_status() sets these.
  double time = 0;
  double began = 0;
  int64_t first_step = 0;
  std::string claim{};
  bool has_lock = true;
};

// The leader's view, plus the current contents of the metrics, the checkpoints and the quarantine.
struct RunStatus : LeaderView {
  int64_t step = 0;
  std::optional<double> step_age_s;
  std::optional<double> loss;
  std::optional<double> lr;
  std::optional<double> grad_norm;
  std::optional<int64_t> tokens;
  std::optional<double> epoch;
  std::optional<double> time_left_s;
  std::optional<double> tokens_per_s;
  std::optional<double> mfu;
  std::optional<double> watts;
  std::optional<double> joules_per_token;
  std::optional<double> goodput;
  std::optional<int64_t> checkpoint_step;
  std::optional<double> checkpoint_age_s;
  std::optional<NetworkMetrics> network;
  std::vector<FaultyDevice> quarantine;

  bool is_live() const { return grappe::is_live(state); }
};

// For the JSON library. The keys are those of `grappe status --json`.
void to_json(Json& json, const MachineStatus& machine);
void to_json(Json& json, const OutageStatus& outage);
void to_json(Json& json, const RunStatus& status);
void to_json(Json& json, const PublishedStatus& status);
void from_json(const Json& json, PublishedStatus& status);

}  // namespace grappe
