// Checks, after a failure, whether this machine and the leader can reach each other. The store
// cannot tell, since both may still reach it.
#pragma once

#include <future>

#include "base/stopwatch.h"
#include "cluster/snapshots/peer_client.h"
#include "io/console.h"

namespace grappe {

class LeaderProbe {
 public:
  LeaderProbe(PeerClient& peers, std::string own_address)
      : peers_(peers), own_address_(std::move(own_address)) {}

  // Never blocks. Returns whether a call to the leader has just succeeded.
  bool poll(const StoreView& view, const std::string& self);
  // The leader that is out of reach; empty if none is.
  const std::string& cut_from() const { return cut_from_; }
  const std::string& reason() const { return reason_; }

 private:
  PeerClient& peers_;
  std::string own_address_;
  std::string called_leader_;  // the id of the leader that was last called
  Stopwatch since_call_;
  int failures_ = 0;  // in a row
  std::string cut_from_;
  std::string reason_;
  std::future<void> call_;
};

}  // namespace grappe
