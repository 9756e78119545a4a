// A run directory holds a run's checkpoints, logs and settings. This names its files, opens its
// checkpoints, and locks it against other runs.
#pragma once

#include <optional>
#include <vector>

#include <memory>
#include "checkpoint/checkpoint_store.h"
#include "checkpoint/run_description.h"
#include "io/fence.h"
#include "io/s3/log_mirror.h"

namespace grappe {

// A model's small files by name, kept byte for byte from import to export.
using ModelFiles = std::map<std::string, std::string>;

class RunDirectory {
 public:
  explicit RunDirectory(const Location& location);
  // The same directory, for a reader in a process that also writes the logs.
  RunDirectory for_reading() const { return RunDirectory(location_); }

  const Location& location() const { return location_; }
  const Path& path() const { return location_.path(); }
  bool is_in_bucket() const { return location_.is_in_bucket(); }
  Location model_folder() const { return location_ / "model"; }
  Location status_file() const { return location_ / "status.json"; }
  Location settings_file() const { return location_ / "settings.toml"; }
  Location reference_file() const { return location_ / "reference-margins.bin"; }
  Location trace_file(int64_t step) const;
  WriteFence fence(int64_t generation) const { return {location_, generation}; }
  // Without a generation, only for reading.
  CheckpointStore checkpoints(int64_t generation = 0) const;
  Location checkpoint_folder(int64_t step) const;

  // These three are always local. For a bucket they are copies, which the next five keep in step.
  Path metrics_file() const;
  Path events_file() const;
  Path tensorboard_folder() const;
  // For readers: fetches the logs, or returns a file that has at least the last metrics.
  void refresh_logs() const;
  Path end_of_metrics() const;
  // For a generation that has secured the fence. `has_had_others` tells that another process may
  // still have the logs open, and `is_behind` that this machine may not have their last lines.
  void take_over_logs(int64_t generation, bool has_had_others, bool is_behind) const;
  // Throws unless the generation may write to the logs.
  void check_logs(int64_t generation) const;
  // With `whole`, other programs then find all lines in the bucket's metrics.jsonl and
  // events.jsonl.
  void upload_logs(int64_t generation, bool whole) const;

  bool exists() const;
  // Throws if the directory is unavailable, as when a mount has dropped and left an empty folder.
  void require_there() const;
  // Throws unless this machine can write to it. That takes no space after the first time.
  void probe() const;
  // Rejects a folder that is no run directory, or is of a newer format.
  RunDescription description() const;
  std::string id() const { return description().id; }

  // Opens the checkpoint of `step`, or else the newest intact one.
  Checkpoint open_checkpoint(std::optional<int64_t> step) const;

  // The step of the checkpoint with the lowest held-out loss. Rejects a run that has none.
  int64_t best_step() const;
  // The newest intact manifest. No shard is read.
  std::optional<Manifest> newest_manifest() const;

  // Creates the directory, and holds it for this process and its children while the file is open.
  // Machines that name one `cluster` share it. Rejects one that another live run holds, or that
  // holds another program's files under our names. A bucket has no locks, so there only the status
  // and the fence keep other runs out.
  File claim(const std::string& cluster) const;
  bool is_claimed() const;
  // Changes with each claim. Requests left for a live run carry it, so a later run ignores them.
  std::string claim_id() const;
  // Writes run.json, settings.toml and the model's small files.
  void describe(const ModelFiles& model, const EvaluationDefaults& defaults,
                const std::string& settings) const;

 private:
  Location lock_file() const { return location_ / "lock"; }
  Path logs_folder() const { return mirror_ ? mirror_->folder() : path(); }
  File claim_in_bucket(const std::string& holder) const;

  Location location_;
  std::shared_ptr<const LogMirror> mirror_;  // only for a bucket
};

}  // namespace grappe
