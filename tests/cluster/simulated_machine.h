// One machine of the simulated cluster: a real Agent, with a simulated store client, workers and
// leader I/O.
#pragma once

#include <set>

#include "cluster/simulation.h"

namespace grappe::test {

struct Simulation::Generation {
  RankAssignment assignment;
  std::map<std::string, std::pair<Machine*, int>> started{};  // with their worker counts
  bool is_loaded = false;
  int64_t step = 0;
  StateId state = 0;
  int64_t log_identity = 0;  // of the log that its rank 0 opened
  bool is_corrupt = false;
  bool pauses = false;
  bool saves = false;
  bool awaits_save = false;  // before it ends
  std::optional<SnapshotId> last_snapshot{};

  // An even number of workers makes a pipeline of two.
  int parts() const { return assignment.workers() % 2 == 0 ? 2 : 1; }
};

class Simulation::Machine : public StoreWriter, public WorkerGroup, public LeaderIo {
 public:
  Machine(Simulation& world, const Member& self);

  const std::string& id() const { return agent_.self().id; }
  Agent& agent() { return agent_; }
  bool is_frozen() const { return world_.now_s_ < frozen_until_s; }
  bool is_reachable() const { return is_alive && !is_frozen() && world_.now_s_ >= cut_until_s; }
  bool reaches_peers() const { return is_reachable() && world_.now_s_ >= apart_until_s; }
  bool has_directory() const { return world_.now_s_ >= directory_away_until_s; }
  bool can_write() const { return has_directory() && world_.now_s_ >= world_.disk_full_until_s_; }
  bool runs(const Generation& generation) const;

  void begin();
  void hear(const StoreUpdate& update);
  // Waits while the machine is frozen, and is dropped once it is dead.
  void later(double seconds, const std::function<void()>& happen);
  void end_worker(int rank, const ExitReason& exit_reason);
  void end_workers(const ExitReason& exit_reason);
  void die();
  void lose_device();
  void lose_watch() { is_watching_ = false; }

  void report(const Member& self) override;
  void campaign() override;
  void resign(int64_t term) override;
  void publish(const Directive& directive, int64_t term, int64_t over_revision) override;

  std::vector<int> start(int64_t generation) override;
  void pause(bool saves) override;
  void interrupt() override;
  void interrupt_after_save(bool /*cuts_save_short*/) override { interrupt(); }
  void evict(int worker, const std::string& reason) override;
  void readmit() override;
  void count_crash() override {}
  std::vector<HeldSnapshot> snapshots() override;
  void keep_only(std::span<const SnapshotId> sets, int64_t generation) override;

  Claim claim(int64_t generation) override;
  int64_t saved_step(int64_t trusted_step) override;
  bool needs_last_evaluation() override { return false; }
  void post(const RankAssignment& assignment) override;
  void log_failure(const std::string& /*reason*/) override {}
  void log_device_event(const std::string& /*host*/, const DeviceEvent& /*event*/) override {}
  Planned plan(int64_t step, int workers, int64_t bytes_per_worker, const std::string& choices,
               bool may_override_degrees) override;

  bool is_alive = true;
  double frozen_until_s = 0;
  double cut_until_s = 0;    // from the store and its peers, but not from the directory
  double apart_until_s = 0;  // from its peers alone
  double directory_away_until_s = 0;
  double cannot_start_until_s = 0;
  bool has_failed_to_save = false;
  std::map<SnapshotPartId, StateId> snapshot_store;
  std::set<int> ranks;

 private:
  void tick();
  void beat();
  void probe();
  void require_storage() const;
  void write(int64_t bytes, const std::function<void()>& apply);
  void send_record();
  void watch_anew();
  void tell_offer(DeviceEvent::Kind kind);

  Simulation& world_;
  Agent agent_;
  Member record_;
  int devices_;
  int faulty_ = 0;
  int evicted_ = 0;
  int64_t record_version_ = 0;
  int64_t stored_version_ = -1;
  std::string cut_from_;
  bool has_enrolled_ = false;
  bool is_watching_ = false;
  bool watches_members_ = false;
  double last_update_s_ = 0;  // when the last update in flight arrives
  int64_t claimed_ = 0;
  std::shared_ptr<Generation> generation_;
};

}  // namespace grappe::test
