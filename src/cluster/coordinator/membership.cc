// The records travel as JSON, whose keys are the field names listed here.
#include "cluster/coordinator/membership.h"

#include <algorithm>

#include "base/json.h"

namespace grappe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SnapshotId, generation, step, is_just_in_time, parts,
                                   is_verified)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SnapshotPartId, set, part)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HeldSnapshot, name, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExitReason, kind, reason, blames_device)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceEvent, kind, device, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Eviction, member, worker, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Member, id, host, address, workers, most_workers, memory_bytes,
                                   leaving, has_served, halted_for, snapshots, generation, pids,
                                   exit_reason, device_events, measures_power, evicted_devices,
                                   page, problems, cut_from, is_isolated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, code, message)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FailedResize, workers, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Directive, generation, phase, term, last_loaded,
                                                ancestors, choices, workers, stops, drained, causes,
                                                has_failed, blamed, furthest_step, outcome,
                                                trusts_only_verified, budget_w, eviction,
                                                is_lone_failure, readmissions, saved_step,
                                                has_trained, proven_workers, failed_resize, unfit,
                                                attempts, reached_step, start_step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MachineRanks, member, host, address, first_rank, workers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SnapshotHolders, bytes, addresses)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RankAssignment, generation, machines, plan, step,
                                                source, holders, is_first, is_saved_in_emergency,
                                                directive)

namespace {

template <class Record>
std::optional<Record> decode(std::string_view text) {
  try {
    return parse_json(text, "a record").get<Record>();
  } catch (const InputError&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

std::string DeviceEvent::describe(const std::string& host) const {
  const char* change = "is back";
  if (kind == Kind::quarantined) {
    change = "is quarantined";
  } else if (kind == Kind::evicted) {
    change = "is evicted";
  }
  return fmt::format("{} on {} {}: {}", device, host, change, reason);
}

bool Directive::trusts(const SnapshotId& set) const {
  const bool is_in_lineage =
      set.generation == last_loaded || std::ranges::count(ancestors, set) > 0;
  return is_in_lineage && (set.is_verified || !trusts_only_verified);
}

const MachineRanks* RankAssignment::ranks_of(const std::string& member) const {
  const auto found = std::ranges::find(machines, member, &MachineRanks::member);
  return found == machines.end() ? nullptr : &*found;
}

void StoreUpdate::apply_to(StoreView& view) const {
  if (is_whole) view = {.has_members = has_members};
  if (leader) {
    view.leader = leader->id;
    view.term = leader->term;
    view.leader_address = leader->address;
  }
  if (directive) {
    view.directive = directive->value;
    view.directive_revision = directive->revision;
  }
  for (const auto& [id, member] : members) {
    if (member) {
      view.members.insert_or_assign(id, *member);
    } else {
      view.members.erase(id);
    }
  }
}

const MachineRanks& RankAssignment::machine_of(int rank) const {
  return *std::prev(std::ranges::upper_bound(machines, rank, {}, &MachineRanks::first_rank));
}

std::string encode(const Member& member) { return to_text(member); }
std::string encode(const Directive& directive) { return to_text(directive); }
std::string encode(const RankAssignment& assignment) { return to_text(assignment); }

std::optional<Member> decode_member(std::string_view text) { return decode<Member>(text); }
std::optional<Directive> decode_directive(std::string_view text) { return decode<Directive>(text); }
std::optional<RankAssignment> decode_assignment(std::string_view text) {
  return decode<RankAssignment>(text);
}

}  // namespace grappe
