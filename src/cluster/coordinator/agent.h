// The state machine that runs on every machine: it follows the leader's directive, and leads when
// it is elected.
#pragma once

#include <cmath>

#include "cluster/coordinator/leader.h"

namespace grappe {

// How many workers a machine's usable devices can run.
struct DeviceOffer {
  int workers = 0;
  int most_workers = 0;
  bool is_all_quarantined = false;
  std::vector<DeviceEvent> device_events{};  // since the previous offer
  std::vector<std::string> evicted_devices{};
};

// The on_*() methods only record an event, and tick() acts on it. Call tick() after each event, and
// ten times a second.
class Agent {
 public:
  Agent(Member self, CoordinatorSettings rules, AgentIo io)
      : self_(std::move(self)), rules_(std::move(rules)), io_(io) {}
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;
  ~Agent() = default;

  void on_store_update(const StoreUpdate& update);
  void on_loaded();
  void on_worker_ended(const ExitReason& exit_reason);
  // `grace_s` is the time until the scheduler kills this process.
  void on_signal(double grace_s = INFINITY);
  // `problems` replaces those known so far. `cut_from` is the leader that this machine cannot
  // reach, if any.
  void on_problems(const Problems& problems, const std::string& cut_from);
  void on_leader_reached() { self_.is_isolated = false; }
  // This machine cannot go on, whatever the others can.
  void on_unfit(const std::string& reason);
  void on_offer(const DeviceOffer& offer);
  void on_power_sensor(bool is_there) { self_.measures_power = is_there; }
  void on_straggler(const Straggler& straggler);
  void tick(double now_s);

  const Member& self() const { return self_; }
  const StoreView& view() const { return view_; }
  // Null unless this machine leads.
  Leader* leader() { return leader_ ? &*leader_ : nullptr; }
  // The newest step among the trusted snapshots that this machine holds; 0 if there is none.
  int64_t newest_held_step() const;
  // The directive by which to judge snapshots. It allows for the last workers here having found
  // their state wrong, which the leader may not know yet.
  Directive lineage() const;
  // Whether the other machines train without this one, or have saved everything and wait.
  bool goes_on_without() const;
  // Whether this machine was training when it began to leave.
  bool has_asked_to_save() const { return has_asked_to_pause_; }
  // Once there is an outcome, the machine leaves.
  const std::optional<Outcome>& outcome() const { return outcome_; }

 private:
  void follow(const Directive& directive);
  void take_ranks(const Directive& directive);
  void start_workers(int64_t generation);
  void count_failure(const Directive& directive);
  void update_leadership(double now_s);
  void consider_leaving(double now_s);
  void end_workers(double now_s);
  bool others_are_in(RunPhase phase) const;
  void leave(const Outcome& outcome);

  Member self_;
  std::optional<Member> reported_;
  CoordinatorSettings rules_;
  AgentIo io_;
  StoreView view_;
  // The directive's revision when first seen. An `end` at this revision belongs to an earlier run.
  std::optional<int64_t> first_revision_;
  std::optional<Leader> leader_;
  std::optional<Outcome> outcome_;

  int64_t assigned_generation_ = 0;  // the generation of the last workers
  size_t running_workers_ = 0;
  // Each of these orders is given at most once to a generation's workers.
  bool has_interrupted_ = false;
  bool has_asked_to_pause_ = false;
  bool has_interrupted_after_save_ = false;
  bool has_cut_save_short_ = false;
  bool has_evicted_ = false;

  int64_t readmissions_ = 0;
  std::vector<DeviceEvent> device_events_;  // to report at the next halt

  int failures_without_progress_ = 0;  // since the run last passed its furthest step
  int64_t furthest_step_ = 0;
  std::string last_failure_;

  bool has_rejoined_ = false;
  double rejoin_until_s_ = 0;
  bool is_signalled_ = false;
  double grace_s_ = INFINITY;
  std::optional<double> signalled_s_;
  bool was_cut_off_ = false;  // its last failure was a lost peer
  std::optional<double> leaderless_since_s_;
  std::optional<double> last_election_call_s_;  // of a campaign or a resignation
  std::optional<double> idle_since_s_;          // since when it has had no workers, while leaving
};

}  // namespace grappe
