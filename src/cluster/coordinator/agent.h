#pragma once

#include <cmath>

#include "cluster/coordinator/leader.h"

namespace grappe {

// What a machine's devices now allow.
struct DeviceOffer {
  int workers = 0;
  int most_workers = 0;
  bool is_all_quarantined = false;
  std::vector<DeviceEvent> device_events{};  // since the offer before
  std::vector<std::string> evicted_devices{};
};

// One machine's decisions: it follows the directive, and leads when it is elected. Events only
// leave a mark. tick() acts on them, and should follow each, and come ten times a second.
class Agent {
 public:
  Agent(Member self, const CoordinatorSettings& rules, AgentIo world)
      : self_(std::move(self)), rules_(rules), world_(world) {}
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;
  ~Agent() = default;

  void on_store_update(const StoreUpdate& update);
  void on_loaded();
  void on_worker_ended(const ExitReason& exit_reason);
  // `grace_s` is the time until the scheduler kills.
  void on_signal(double grace_s = INFINITY);
  // All that are known now. `cut_from` is the leader that it cannot reach, if any.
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
  // Null unless it leads.
  Leader* leader() { return leader_ ? &*leader_ : nullptr; }
  // Of the sound copies that this machine holds; 0 where there is none.
  int64_t newest_held_step() const;
  // The last workers here have found their state wrong, and the leader may not know yet.
  Directive lineage() const;
  // Others train, or have saved all and wait.
  bool goes_on_without() const;
  // It was training when it came to leave.
  bool has_asked_to_save() const { return has_asked_to_pause_; }
  // Once there is one, the machine leaves.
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
  AgentIo world_;
  StoreView view_;
  std::optional<int64_t> first_revision_;  // of the directive; an end that old is another run's
  std::optional<Leader> leader_;
  std::optional<Outcome> outcome_;

  int64_t assigned_in_ = 0;  // the generation of the last workers
  size_t running_ = 0;
  bool has_interrupted_ = false;
  bool has_asked_to_pause_ = false;
  bool has_interrupted_after_save_ = false;
  bool has_cut_short_ = false;
  bool has_evicted_ = false;
  int64_t readmissions_ = 0;
  std::vector<DeviceEvent> device_events_;  // for the next halt

  int failures_without_progress_ = 0;  // failures since the run last got further than before
  int64_t furthest_step_ = 0;
  std::string last_failure_;

  bool has_rejoined_ = false;
  double rejoin_until_s_ = 0;
  bool is_signalled_ = false;
  double grace_s_ = INFINITY;
  std::optional<double> signalled_s_;
  bool was_cut_off_ = false;  // in its last failure
  std::optional<double> leaderless_s_;
  std::optional<double> last_ballot_s_;  // of a campaign or a resignation
  std::optional<double> idle_s_;         // while leaving
};

}  // namespace grappe
