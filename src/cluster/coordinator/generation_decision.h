// Decides what a generation does once its members have halted: load and train, save, wait for
// machines, or end the run.
#pragma once

#include "cluster/coordinator/failure_diagnosis.h"

namespace grappe {

// One of the reasons that a waiting run gives.
constexpr const char* kMachinesAreCutOff = "too few of its machines have storage and a network";

// Nothing changes before carry_out(), so a decision that is too early, or that fails, is simply
// made again.
class GenerationDecision {
 public:
  struct LeaderContext {
    const std::string& id;
    const CoordinatorSettings& rules;
    LeaderIo& leader_io;
  };

  // `halted` includes the leader. See diagnose_failure for `ended_by_itself`.
  GenerationDecision(LeaderContext leader, const Directive& halt, const LeaderIo::Claim& claim,
                     Members halted, bool ended_by_itself);

  // True during the backoff after failures, and while the run waits for state that is out of reach.
  bool is_too_early(double halted_s, bool are_others_rejoining) const;
  // Writes the generation's rank assignment to the run directory, and returns it.
  RankAssignment carry_out();
  // How many workers the usable members offered for this decision.
  int offered_workers() const { return offered_workers_; }

 private:
  void recover_lineage();
  void count_attempt();
  void choose_phase();
  ProposedRanks propose_ranks(const Members& staying);
  void begin_loading(const ProposedRanks& proposal);
  std::vector<MachineRanks> choose_savers(const SnapshotId& set) const;
  void choose_source(std::vector<SnapshotId> sets);
  void add_causes(std::span<const std::string> causes);
  void end_with(Outcome outcome);

  LeaderContext leader_;
  const LeaderIo::Claim& claim_;
  Members halted_;
  Members reachable_;
  // No member has served yet: the store and the run directory describe machines that are all gone.
  bool is_first_;
  RankAssignment previous_;  // of this live run
  FailureDiagnosis diagnosis_;
  Directive next_;
  RankAssignment assignment_;
  int offered_workers_ = 0;
};

}  // namespace grappe
