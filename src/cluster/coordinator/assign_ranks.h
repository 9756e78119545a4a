#pragma once

#include "cluster/coordinator/agent_io.h"

namespace grappe {

using Members = std::vector<const Member*>;

// It has the storage and the network that a worker needs.
bool can_work(const Member& member, const std::string& leader);
// Without those that are leaving. The leader comes first, since rank 0 writes the logs; then those
// that had seats, in their order.
Members in_rank_order(Members members, const RankAssignment& previous, const std::string& leader);
int offer_of(const Members& members);

struct ProposedRanks {
  std::vector<MachineRanks> machines{};  // empty where the run cannot train
  int workers = 0;
  LeaderIo::Planned planned{};  // its objection is to the number that was wanted
};

// As many workers as a layout exists for, up to the number wanted. Members are filled in order, and
// those left over are spares. The run file's degrees give way only to the very number that the
// owner asked for, or where no number suits them.
ProposedRanks assign_ranks(const Members& members, const Directive& constraints,
                           const CoordinatorSettings& rules, LeaderIo& leader_io);

// How many would be seated if that member had one device fewer.
int workers_without_one(Members members, const std::string& member, const Directive& constraints,
                        const CoordinatorSettings& rules, LeaderIo& leader_io);

// The trusted sets of the run's line of descent of which the members hold every part, newest first.
std::vector<SnapshotId> complete_snapshots(const Members& members, const Directive& lineage);

std::vector<SnapshotHolders> holders_of(const SnapshotId& set, const Members& members);

}  // namespace grappe
