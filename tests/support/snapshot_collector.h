// Stands in for the agent in tests, and keeps a worker's snapshots by step.
#pragma once

#include <unistd.h>

#include "support/training.h"
#include "train/agent_client.h"

namespace grappe::test {

class SnapshotCollector : public AgentClient {
 public:
  PauseRequest request() const override { return PauseRequest::none; }
  void on_loaded(RunLog& /*log*/, const Json& /*last_line*/) override {}
  void set_exit_snapshotter(
      std::function<bool(const std::function<void()>&)> /*interrupt*/) override {}
  void keep(const SnapshotPartId& name, const File& copy) override {
    copies[name.set.step] = std::make_shared<File>("copy", ::dup(copy.descriptor()));
  }
  void share_state(const File& /*state*/, int /*part*/, int /*parts*/) override {}
  void share_scratch(const File& /*scratch*/) override {}
  void share_buffer(const File& /*buffer*/) override {}
  void replicate(const SnapshotPartId& /*name*/, int64_t /*bytes*/) override {}
  void drop_snapshots_before(const SnapshotId& /*set*/) override {}
  void on_saved(int64_t /*step*/) override {}
  void report_outage(Outage /*outage*/, const std::string& /*reason*/) override {}
  void leave(bool /*has_finished*/) override {}

  std::map<int64_t, std::shared_ptr<const Readable>> copies;
};

inline Tensors weights_in(const std::shared_ptr<const Readable>& copy, const Workload& work) {
  ShardedState sets;
  sets.add_shard({copy, slices_in_header(*copy)});
  Tensors tensors;
  for (const TensorSlice& piece : whole_slices(work.model.tensors())) {
    tensors[piece.name].resize(piece.box.size());
    sets.weights()->read(piece.name, piece.box, tensors[piece.name]);
  }
  return tensors;
}

}  // namespace grappe::test
