#include "resolve/stored_run.h"

#include "checkpoint/branch.h"
#include "observe/run_log.h"

namespace grappe {
namespace {

// A checkpoint without "resolved" is from a release whose defaults were these.
Json resolved_by_defaults(const Checkpoint& checkpoint, const RunDirectory& directory) {
  const Json& data = member(checkpoint.record(), "data");
  Json resolved = {{"seq_len", member(data, "data.seq_len")},
                   {"batch", member(data, "train.batch")},
                   {"steps", 1000},
                   {"lr", 3e-4},
                   {"warmup_steps", 0},
                   {"checkpoint_every", 500},
                   {"holds_out_documents", false}};
  const Json last_line = last_metrics(directory.metrics_file());
  if (member(last_line, "step") == checkpoint.step())
    resolved["last_rate"] = member(last_line, "lr");
  return resolved;
}

}  // namespace

StoredRun::StoredRun(const RunDirectory& directory) : newest(directory.newest_manifest()) {
  if (!newest) return;
  const std::optional<int64_t> branched = branch_step(directory);
  is_branch = branched.has_value();
  is_new_branch = branched == newest->step();
  resolved =
      part("resolved").is_object() ? part("resolved") : resolved_by_defaults(*newest, directory);
}

const Json& StoredRun::part(std::string_view name) const {
  return member(newest ? newest->record() : resolved, name);
}

}  // namespace grappe
