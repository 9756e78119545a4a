#pragma once

#include "runtime/worker.h"

namespace grappe {

struct AuditResult {
  std::string finding{};  // empty where all agree
  std::vector<int> suspects{};
  bool is_proven = false;  // against each of them
};

// Looks for wrong numbers. All workers make the same calls, and get the same verdicts. It changes
// no state, but does overwrite a step's gradients.
class Auditor {
 public:
  Auditor(Worker& worker, const WorkerEnvironment& environment);

  // Whether the layout has ranks that hold and compute the same.
  bool can_compare() const { return worker_.plan().programs.contains(ProgramKind::audit); }
  // Ranks compare checksums of their state, and of the gradient that each lane finds for `sample`.
  AuditResult compare(const Batch& sample);
  // Each runs the ops that have known answers.
  AuditResult self_test();

 private:
  // Of the weights, or of the rest of the state.
  double checksum(bool of_weights);
  double gradient_digest(const Batch& sample);
  // Those of the ranks that fail the known answers.
  std::vector<int> failing(std::span<const int> ranks);
  // Those that get another digest when they try again.
  std::vector<int> unrepeatable(const Batch& sample, double digest);
  AuditResult accuse(const std::string& finding, const std::vector<int>& culprits) const;

  Worker& worker_;
  const WorkerEnvironment& environment_;
  double tolerance_;
};

}  // namespace grappe
