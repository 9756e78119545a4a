#pragma once

#include <map>
#include <vector>

#include "backend/device.h"
#include "compile/state_layout.h"
#include "ir/program.h"
#include "models/model_config.h"

namespace grappe {

// What the workers are to do, apart from how it is spread over them.
struct Workload {
  ModelConfig model;
  int64_t seq_len = 1;  // when generating: the prompt and all that is to follow
  int64_t batch = 1;
  bool trains = false;
  bool evaluates = false;
  bool masks_documents = false;  // documents within a sequence
  bool audits = false;           // where the layout has lanes to compare
  bool generates = false;
  int64_t prefill_tokens = 0;  // that enter the cache at once
};

enum class ProgramKind : uint8_t { train, audit, meet, evaluate, prefill, decode };

// One rank's programs, and the memory that they share.
struct RankPlan {
  StateLayout state;
  std::vector<Storage> state_storages;
  std::map<ProgramKind, Program> programs;

  std::array<int64_t, kStorageCount> storage_bytes() const;
  int64_t workspace_bytes(const Backend& backend) const;
  // Those that any of the programs uses.
  std::vector<Group> groups() const;
  // The storages that a checkpoint keeps.
  std::vector<Storage> saved_storages() const;
};

RankPlan plan_rank(const Workload& work, const Layout& layout, int rank);

// Sequences that each data rank evaluates in one run of its program.
int64_t evaluation_sequences(const Layout& layout);

// Throws unless all ranks' programs are sure to finish. In a large layout two members stand for
// each group, since all members order its collectives alike.
void check_for_deadlock(Workload work, Layout layout);

}  // namespace grappe
