#pragma once

#include <cmath>

#include "cluster/agent/leader.h"

namespace grappe {

// What a machine's devices now allow.
struct Offer {
  int workers = 0;
  int most_workers = 0;
  bool is_all_quarantined = false;
  std::vector<Notice> notices{};  // since the offer before
  std::vector<std::string> sitting_out{};
};

// One machine's decisions: it follows the directive, and leads when it is elected. Events only
// leave a mark. tick() acts on them, and should follow each, and come ten times a second.
class Agent {
 public:
  Agent(Member self, const Rules& rules, Surroundings world)
      : self_(std::move(self)), rules_(rules), world_(world) {}
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;
  ~Agent() = default;

  void on_news(const StoreNews& news);
  void on_loaded();
  void on_worker_ended(const Ending& ending);
  // `grace_s` is the time until the scheduler kills.
  void on_signal(double grace_s = INFINITY);
  // All that are known now. `cut_from` is the leader that it cannot reach, if any.
  void on_problems(const Problems& problems, const std::string& cut_from);
  void on_leader_reached() { self_.is_isolated = false; }
  // This machine cannot go on, whatever the others can.
  void on_unfit(const std::string& reason);
  void on_offer(const Offer& offer);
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
  void take_seat(const Directive& directive);
  void start_workers(int64_t generation);
  void count_strike(const Directive& directive);
  void keep_office(double now_s);
  void consider_leaving(double now_s);
  void end_workers(double now_s);
  bool others_are_in(RunPhase phase) const;
  void leave(const Outcome& outcome);

  Member self_;
  std::optional<Member> reported_;
  Rules rules_;
  Surroundings world_;
  StoreView view_;
  std::optional<int64_t> first_revision_;  // of the directive; an end that old is another run's
  std::optional<Leader> leader_;
  std::optional<Outcome> outcome_;

  int64_t seated_in_ = 0;  // the generation of the last workers
  size_t running_ = 0;
  bool has_asked_to_park_ = false;
  bool has_asked_to_pause_ = false;
  bool has_hurried_ = false;
  bool has_cut_short_ = false;
  bool has_benched_ = false;
  int64_t recalls_ = 0;
  std::vector<Notice> notices_;  // for the next halt

  int strikes_ = 0;  // failures since the run last got further than before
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
