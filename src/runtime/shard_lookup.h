// Finds out which shards of a saved state hold the slices that a rank needs, without any rank
// opening them all.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/shards.h"
#include "comm/host_group.h"

namespace grappe {

struct WantedSlices {
  std::string set;
  std::vector<TensorSlice> slices;
};

// Each rank opens an even share of the shards. On an unchanged layout that is the one which it
// wrote itself. For what else it needs, rank 0 matches the ranks' wants with those shards' indexes.
// The constructor and open() are collectives.
class ShardLookup {
 public:
  ShardLookup(HostGroup& group, ShardSource source);

  const SavedSets& sets() const { return sets_; }
  // Returns a state that has at least those slices.
  ShardedState open(std::span<const WantedSlices> wanted);

 private:
  void open_shards(std::span<const int> numbers);
  std::vector<int> find_holders(std::span<const WantedSlices> wanted);

  HostGroup& group_;
  ShardSource source_;
  std::map<int, OpenedShard> opened_;
  SavedSets sets_;
};

}  // namespace grappe
