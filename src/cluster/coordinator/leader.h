#pragma once

#include "cluster/coordinator/generation_decision.h"
#include "cluster/coordinator/unfit_machines.h"
#include "health/policies/straggler_detector.h"

namespace grappe {

struct OwnerRequest {
  enum class Kind { resize, drain, stop, power, readmit };
  Kind kind = Kind::stop;
  int workers = 0;
  std::string host{};
  double budget_w = 0;
};

// The decisions of one term. Every change, planned or not, is a new generation: all machines halt
// and say what state they hold; the leader claims the run directory, picks a layout and the newest
// whole state, and has them load it.
class Leader {
 public:
  // The view must hold the members, and outlive this. Machines that are missing may be on their way
  // back until `rejoin_until_s`.
  Leader(std::string self, const StoreView& view, const CoordinatorSettings& rules, AgentIo world,
         double rejoin_until_s);

  int64_t term() const { return term_; }
  // Of the generation under way; without seats while it halts or waits.
  const RankAssignment& assignment() const { return assignment_; }
  bool has_successor() const;
  // Why it cannot decide; empty if it can.
  const std::string& problem() const { return problem_; }

  void tick(double now_s);
  void on_loaded(int64_t generation) { loaded_ = generation; }
  // Has its device sit out, if the run would be faster with a spare in its place, or with none.
  void on_straggler(const Straggler& straggler);
  // Why it is refused; empty if it is not. A wish can be lost with the leader, so ask until it
  // holds.
  std::string request(const OwnerRequest& request);

 private:
  struct Publication {
    Directive directive;
    int64_t over_revision;
    double sent_s;
  };

  void publish(Directive directive);
  void halt(int64_t after_generation = 0);
  void await_halt();
  void decide(const Members& halted);
  bool generation_has_ended() const;
  void consider_change();
  bool take_requests();
  Members candidates() const;
  Members everyone() const;

  std::string self_;
  const StoreView& view_;
  CoordinatorSettings rules_;
  AgentIo world_;
  int64_t term_;
  double now_s_ = 0;

  Directive current_;  // the last that was published
  std::optional<Publication> unconfirmed_;
  double halted_s_ = 0;
  double rejoin_until_s_;
  std::optional<LeaderIo::Claim> claim_;  // of the generation that halts
  int failed_decisions_ = 0;
  double retry_s_ = 0;
  std::string problem_;
  UnfitMachineDetector fitness_;
  RankAssignment assignment_;
  int64_t loaded_ = 0;  // the last generation that has loaded its state
  int64_t ended_ = 0;   // the last that ended without this leader's word
  std::vector<OwnerRequest> requests_;
  std::optional<Eviction> eviction_;  // still to be published

  int considered_offer_ = 0;  // the workers on offer when the layout was last weighed
  bool has_new_requests_ = false;
  std::optional<double> offer_changed_s_;
};

}  // namespace grappe
