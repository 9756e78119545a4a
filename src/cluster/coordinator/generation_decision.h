#pragma once

#include "cluster/coordinator/failure_diagnosis.h"

namespace grappe {

// As the reason why a run waits.
constexpr const char* kMachinesAreCutOff = "too few of its machines have storage and a network";

// What follows a halt. Nothing is changed before carry_out(), so a decision that is too early, or
// that fails, is simply made again.
class GenerationDecision {
 public:
  struct Author {
    const std::string& id;
    const CoordinatorSettings& rules;
    LeaderIo& leader_io;
  };

  // `halted` has the author. See diagnose_failure for `ended_by_itself`.
  GenerationDecision(Author author, const Directive& halt, const LeaderIo::Claim& claim,
                     Members halted, bool ended_by_itself);

  // After failures there is a pause, and state that is out of reach is waited for.
  bool is_too_early(double halted_s, bool are_others_rejoining) const;
  // Posts the generation's roster, and returns it.
  RankAssignment carry_out();
  // The workers that it had to choose from.
  int offer() const { return offer_; }

 private:
  void recover_lineage();
  void count_attempt();
  void choose_phase();
  ProposedRanks propose_ranks(const Members& stayers);
  void begin_loading(const ProposedRanks& proposal);
  void choose_source(std::vector<SnapshotId> sets);
  void add_causes(std::span<const std::string> causes);
  void end_with(Outcome outcome);

  Author author_;
  const LeaderIo::Claim& claim_;
  Members halted_;
  Members reachable_;
  bool is_first_;  // what the store and the directory hold is of machines that are all gone
  RankAssignment previous_;  // of this live run
  FailureDiagnosis diagnosis_;
  Directive next_;
  RankAssignment assignment_;
  int offer_ = 0;
};

}  // namespace grappe
