#pragma once

#include "cluster/agent/surroundings.h"

namespace grappe {

using Members = std::vector<const Member*>;

// It has the storage and the network that a worker needs.
bool can_work(const Member& member, const std::string& leader);
// Without those that are leaving. The leader comes first, since rank 0 writes the logs; then those
// that had seats, in their order.
Members in_seating_order(Members members, const Roster& previous, const std::string& leader);
int offer_of(const Members& members);

struct Seating {
  std::vector<Seat> seats{};  // empty where the run cannot train
  int workers = 0;
  Office::Planned planned{};  // its objection is to the number that was wanted
};

// As many workers as a layout exists for, up to the number wanted. Members are filled in order, and
// those left over are spares. The run file's degrees give way only to the very number that the
// owner asked for, or where no number suits them.
Seating seat_members(const Members& members, const Directive& wishes, const Rules& rules,
                     Office& office);

// How many would be seated if that member had one device fewer.
int workers_without_one(Members members, const std::string& member, const Directive& wishes,
                        const Rules& rules, Office& office);

// The trusted sets of the run's line of descent of which the members hold every part, newest first.
std::vector<CopySet> whole_sets(const Members& members, const Directive& lineage);

std::vector<CopyHolders> holders_of(const CopySet& set, const Members& members);

}  // namespace grappe
