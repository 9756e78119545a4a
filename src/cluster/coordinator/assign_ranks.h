// Decides which machines run which ranks in a generation, and finds the snapshots that they can
// start from.
#pragma once

#include "cluster/coordinator/agent_io.h"

namespace grappe {

using Members = std::vector<const Member*>;

// Whether the member has the storage and the network that a worker needs.
bool can_work(const Member& member, const std::string& leader);
// Drops the members that are leaving, and sorts the rest. The leader comes first, since rank 0
// writes the logs. The others keep their places, so that their state stays where it is, and a new
// member takes the place of one that is gone.
Members in_rank_order(Members members, const RankAssignment& previous, const std::string& leader);
int total_offered_workers(const Members& members);

struct ProposedRanks {
  std::vector<MachineRanks> machines{};  // empty where the run cannot train
  int workers = 0;
  LeaderIo::Planned planned{};  // its objection says why the wanted worker count fails
};

// Picks the largest worker count for which a layout exists, up to the count wanted. Members are
// filled in order, and those left over are spares. If it can, it leaves devices unused rather than
// have a tensor or expert group span machines. The run file's parallel degrees are overridden
// only for the exact count that the owner requested, or if no count suits them.
ProposedRanks assign_ranks(const Members& members, const Directive& constraints,
                           const CoordinatorSettings& rules, LeaderIo& leader_io);

// How many workers would get ranks if that member had one device fewer.
int workers_without_one(Members members, const std::string& member, const Directive& constraints,
                        const CoordinatorSettings& rules, LeaderIo& leader_io);

// The snapshots that `lineage` trusts and of which the members hold every part, newest first.
std::vector<SnapshotId> complete_snapshots(const Members& members, const Directive& lineage);

std::vector<SnapshotHolders> holders_of(const SnapshotId& set, const Members& members);

// Shares out the writing of a snapshot's parts: returns those of each of `savers`, which are
// addresses. A part goes to a machine that holds it, if one of them does.
std::vector<std::vector<int>> share_out_parts(std::span<const SnapshotHolders> holders,
                                              std::span<const std::string> savers);

// The machine that keeps a replica of a rank's snapshots, or null. It is on another host if there
// is one. A machine's ranks use different ones, so that its replacement reads from many at once.
const MachineRanks* replica_holder(const RankAssignment& assignment, int rank);

}  // namespace grappe
