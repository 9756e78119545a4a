// One rank's programs for a workload, and the memory that they share.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "backend/binding.h"
#include "compile/compiler.h"
#include "plan/workload.h"

namespace grappe {

enum class ProgramKind : uint8_t { train, gather, audit, outer_step, evaluate, decode };

struct RankPlan {
  StateLayout state;
  std::map<ProgramKind, Program> programs{};

  RegionSizes region_sizes() const;
  int64_t workspace_bytes(const Backend& backend) const;
  // The process groups that any of the programs uses.
  std::vector<Group> groups() const;
};

RankPlan plan_rank(const Workload& work, const Layout& layout, int rank,
                   Verify verify = Verify::after_each_pass);
// For any graph with a loss, and any groups.
RankPlan plan_rank(const Compiler& compiler, const Workload& work, const Layout& layout, int rank);

// The plan's training program, for another number of micro-batches.
Program training_program(const Workload& work, const Layout& layout, int rank, int micro_batches);

// The plan has the decoding program for the most rows. This gives those for any of `rows`.
std::map<int64_t, Program> decoding_programs(const Workload& work, const Layout& layout, int rank,
                                             std::span<const int64_t> rows);

// The number of sequences that each data-parallel rank evaluates in one run of its program.
int64_t evaluation_sequences(const Layout& layout);

// Throws unless all ranks' programs are sure to finish. A large layout is checked with two members
// in each group, since all members order the group's collectives alike.
void check_for_deadlock(Workload work, Layout layout);

}  // namespace grappe
