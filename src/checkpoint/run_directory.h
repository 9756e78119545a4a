// A run directory holds a run's checkpoints, logs and settings. This names its files, opens its
// checkpoints, and locks it against other runs.
#pragma once

#include <optional>
#include <vector>

#include "checkpoint/checkpoint_store.h"
#include "checkpoint/run_description.h"
#include "io/fence.h"

namespace grappe {

// A model's small files by name, kept byte for byte from import to export.
using ModelFiles = std::map<std::string, std::string>;

class RunDirectory {
 public:
  explicit RunDirectory(Path path) : path_(std::move(path)) {}

  const Path& path() const { return path_; }
  Path model_folder() const { return path_ / "model"; }
  Path metrics_file() const { return path_ / "metrics.jsonl"; }
  Path events_file() const { return path_ / "events.jsonl"; }
  Path status_file() const { return path_ / "status.json"; }
  Path settings_file() const { return path_ / "settings.toml"; }
  Path reference_file() const { return path_ / "reference-margins.bin"; }
  Path tensorboard_folder() const { return path_ / "tensorboard"; }
  Path trace_file(int64_t step) const;
  WriteFence fence(int64_t generation) const { return {path_, generation}; }
  // Without a generation, only for reading.
  CheckpointStore checkpoints(int64_t generation = 0) const;
  Path checkpoint_folder(int64_t step) const;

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
  // holds another program's files under our names.
  File claim(const std::string& cluster) const;
  bool is_claimed() const;
  // Changes with each claim. Requests left for a live run carry it, so a later run ignores them.
  std::string claim_id() const;
  // Writes run.json, settings.toml and the model's small files.
  void describe(const ModelFiles& model, const DataSection& defaults,
                const std::string& settings) const;

 private:
  Path lock_file() const { return path_ / "lock"; }

  Path path_;
};

}  // namespace grappe
