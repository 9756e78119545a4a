// Detects silent data corruption by comparing ranks that should agree, and by self-tests.
#pragma once

#include "runtime/worker.h"

namespace grappe {

struct AuditResult {
  std::string finding{};  // empty where all agree
  std::vector<int> suspects{};
  bool is_proven = false;  // every suspect is known to be faulty
};

// All workers make the same calls, and get the same results. An audit changes no state, but does
// overwrite a step's gradients.
class Auditor {
 public:
  Auditor(Worker& worker, const WorkerEnvironment& environment);

  // Whether the layout has ranks that hold and compute the same.
  bool can_compare() const { return worker_.plan().programs.contains(ProgramKind::audit); }
  // Ranks compare checksums of their state, and of the gradient that each data-parallel rank
  // computes for `sample`.
  AuditResult compare(const Batch& sample);
  // Every rank runs the ops that have known answers.
  AuditResult self_test();

 private:
  // Of the weights, or of the rest of the state.
  double checksum(bool of_weights);
  double gradient_digest(const Batch& sample);
  AuditResult blame_expert_groups(const std::string& finding, std::span<const int> ranks);
  // A collective, in which only `ranks` run the self-test.
  std::vector<int> ranks_failing_self_test(std::span<const int> ranks);
  // The ranks that get a different digest when they recompute the gradient.
  std::vector<int> unrepeatable_ranks(const Batch& sample, double digest);
  AuditResult attribute_fault(const std::string& finding, const std::vector<int>& culprits) const;

  Worker& worker_;
  const WorkerEnvironment& environment_;
  double tolerance_;
};

}  // namespace grappe
