// Tests where ranks and the replicas of their snapshots are placed.
#include "cluster/coordinator/assign_ranks.h"

#include <gmock/gmock.h>

#include <set>

namespace grappe::test {
namespace {

using testing::ElementsAre;

// Any multiple of four workers has a layout, with tensor groups of four.
class TensorPlanner : public LeaderIo {
 public:
  Claim claim(int64_t /*generation*/) override { return {}; }
  int64_t saved_step(int64_t /*trusted_step*/) override { return 0; }
  bool needs_last_evaluation() override { return false; }
  void post(const RankAssignment& /*assignment*/) override {}
  void log_failure(const std::string& /*reason*/) override {}
  void log_device_event(const std::string& /*host*/, const DeviceEvent& /*event*/) override {}
  Planned plan(int64_t /*step*/, int workers, int64_t /*bytes_per_worker*/,
               const std::string& /*choices*/, bool /*may_override_degrees*/) override {
    if (workers % 4 != 0) return {.objection = "no layout"};
    return {.plan = "a plan", .tensor_ranks = 4, .expert_ranks = 4};
  }
};

std::vector<int> workers_on(const std::vector<int>& devices) {
  std::vector<Member> all;
  for (const int count : devices) {
    const std::string name = std::to_string(all.size());
    all.push_back({name, name, name, count, count, 1000});
  }
  Members members;
  for (const Member& member : all) members.push_back(&member);
  TensorPlanner planner;
  std::vector<int> counts;
  for (const MachineRanks& machine : assign_ranks(members, {}, {}, planner).machines)
    counts.push_back(machine.workers);
  return counts;
}

TEST(Placement, NoTensorGroupSpansMachinesUnlessNoneFitsIntoOne) {
  EXPECT_THAT(workers_on({8, 7, 8}), ElementsAre(8, 4, 8));
  EXPECT_THAT(workers_on({6, 6, 8}), ElementsAre(4, 4, 8));
  EXPECT_THAT(workers_on({2, 2, 2}), ElementsAre(2, 2));
}

TEST(Placement, AMachinesReplicasGoToManyOtherHosts) {
  RankAssignment assignment;
  for (const char* host : {"a", "a", "b", "c", "d"})
    assignment.machines.push_back({.member = std::to_string(assignment.machines.size()),
                                   .host = host,
                                   .address = "",
                                   .first_rank = assignment.workers(),
                                   .workers = 3});
  for (const MachineRanks& own : assignment.machines) {
    std::set<const MachineRanks*> holders;
    for (int rank = own.first_rank; rank < own.first_rank + own.workers; ++rank) {
      holders.insert(replica_holder(assignment, rank));
      EXPECT_NE(replica_holder(assignment, rank)->host, own.host);
    }
    EXPECT_EQ(holders.size(), 3);
  }
}

TEST(Placement, ANewMachineTakesThePlaceOfALostOne) {
  const Member a{.id = "a", .host = "a"};
  const Member c{.id = "c", .host = "c"};
  const Member z{.id = "z", .host = "z"};
  const RankAssignment before{.machines = {{"a", "a", "a"}, {"b", "b", "b"}, {"c", "c", "c"}}};
  EXPECT_THAT(in_rank_order({&c, &z, &a}, before, "a"), ElementsAre(&a, &z, &c));
}

TEST(Placement, EachMachineSavesPartsThatItHolds) {
  const std::vector<SnapshotHolders> holders = {
      {.addresses = {"a", "b"}}, {.addresses = {"a", "b"}}, {.addresses = {"a", "c"}}};
  EXPECT_THAT(share_out_parts(holders, std::vector<std::string>{"a", "b", "c"}),
              ElementsAre(ElementsAre(0), ElementsAre(1), ElementsAre(2)));
}

}  // namespace
}  // namespace grappe::test
