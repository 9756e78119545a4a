// Tests the device mesh's process groups against explicit lists of ranks.
#include <gmock/gmock.h>

#include <map>
#include <string>
#include <vector>

#include "compile/mesh.h"

namespace grappe::test {
namespace {

using testing::ElementsAre;

TEST(Mesh, GivesEachGroupItsRanks) {
  constexpr Mesh kMesh{.tensor = 2, .dp_shard = 2, .pipeline = 3, .diloco = 2};
  constexpr int kRank = 17;
  EXPECT_EQ(coordinates_of(kMesh, kRank), (Coordinates{.tensor = 1, .pipeline = 1, .diloco = 1}));
  EXPECT_THAT(members_of(kMesh, Group::tensor, kRank), ElementsAre(16, 17));
  EXPECT_THAT(members_of(kMesh, Group::dp_shard, kRank), ElementsAre(17, 19));
  EXPECT_THAT(members_of(kMesh, Group::dp_replicate, kRank), ElementsAre(17));
  EXPECT_THAT(members_of(kMesh, Group::diloco, kRank), ElementsAre(5, 17));
  EXPECT_THAT(members_of(kMesh, Group::tied, 13), ElementsAre(13, 21));
  EXPECT_THAT(members_of(kMesh, Group::step, kRank),
              ElementsAre(12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23));
  EXPECT_THAT(members_of(kMesh, Group::forward_out, kRank), ElementsAre(17, 21));
  EXPECT_THAT(members_of(kMesh, Group::backward_in, kRank), ElementsAre(21, 17));
  EXPECT_THAT(members_of(kMesh, Group::forward_out, 21), ElementsAre(21, 13));
}

TEST(Mesh, AllMembersOfAGroupAgreeOnIt) {
  constexpr Mesh kMesh{.tensor = 2, .dp_shard = 3, .pipeline = 2, .dp_replicate = 2};
  std::map<std::string, std::vector<int>> ranks_by_key;
  for (int rank = 0; rank < world_size(kMesh); ++rank) {
    for (int group = 0; group < kGroupCount; ++group) {
      const ProcessGroupInfo own = process_group_of(kMesh, static_cast<Group>(group), rank);
      EXPECT_EQ(own.ranks.at(own.index), rank);
      EXPECT_EQ(ranks_by_key.try_emplace(own.key, own.ranks).first->second, own.ranks) << own.key;
      const ProcessGroupInfo theirs =
          process_group_of(kMesh, other_end(static_cast<Group>(group)),
                           own.ranks[own.index == 0 ? own.ranks.size() - 1 : 0]);
      EXPECT_EQ(theirs.key, own.key);
    }
  }
}

}  // namespace

}  // namespace grappe::test
