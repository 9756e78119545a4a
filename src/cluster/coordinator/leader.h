// The elected leader's state machine, for one term. Every change, planned or not, starts a new
// generation: all machines halt and report their snapshots, then the leader claims the run
// directory, picks a layout and the newest complete state, and has them load it.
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

class Leader {
 public:
  // The view must include the members, and outlive this object. Missing machines may still be
  // rejoining until `rejoin_until_s`.
  Leader(std::string self, const StoreView& view, const CoordinatorSettings& rules, AgentIo io,
         double rejoin_until_s);

  int64_t term() const { return term_; }
  // The current generation's assignment. It has no machines while the run halts or waits.
  const RankAssignment& assignment() const { return assignment_; }
  bool has_successor() const;
  // Why the leader cannot decide the next generation; empty if it can.
  const std::string& problem() const { return problem_; }

  void tick(double now_s);
  void on_loaded(int64_t generation) { loaded_ = generation; }
  // Evicts the straggler's device if the run would be faster with a spare in its place, or without
  // it.
  void on_straggler(const Straggler& straggler);
  // Returns why the request is refused, or an empty string. An accepted request can be lost with
  // the leader, so repeat it until it takes effect.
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
  Members all_members() const;

  std::string self_;
  const StoreView& view_;
  CoordinatorSettings rules_;
  AgentIo io_;
  int64_t term_;
  double now_s_ = 0;

  Directive current_;                       // the last that was published
  std::optional<Publication> unconfirmed_;  // sent to the store, and not yet seen there
  double halted_s_ = 0;
  double rejoin_until_s_;
  std::optional<LeaderIo::Claim> claim_;  // of the generation that halts
  int failed_decisions_ = 0;
  double retry_s_ = 0;
  std::string problem_;
  UnfitMachineDetector unfit_detector_;
  RankAssignment assignment_;
  int64_t loaded_ = 0;  // the last generation that has loaded its state
  int64_t ended_ = 0;   // the last that ended without this leader halting it
  std::vector<OwnerRequest> requests_;
  std::optional<Eviction> eviction_;  // still to be published

  int considered_offer_ = 0;  // the workers on offer when the layout was last considered
  bool has_new_requests_ = false;
  std::optional<double> offer_changed_s_;
};

}  // namespace grappe
