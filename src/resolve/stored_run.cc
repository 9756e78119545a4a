// It reads the manifest alone, and none of the shards.
#include "resolve/stored_run.h"

#include "checkpoint/branch.h"
#include "observe/run_log.h"

namespace grappe {

StoredRun::StoredRun(const RunDirectory& directory) {
  std::optional<Manifest> newest = directory.newest_manifest();
  if (!newest) return;
  spec = std::move(newest->run);
  step = newest->step;
  const std::optional<int64_t> branched = branch_step(directory);
  is_branch = branched.has_value();
  is_new_branch = branched == step;
  if (!spec->is_migrated) return;
  const Json last_line = last_metrics(directory.metrics_file());
  if (member(last_line, "step") == step && member(last_line, "lr").is_number())
    logged_lr = last_line["lr"].get<double>();
}

}  // namespace grappe
