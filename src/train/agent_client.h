// The interfaces through which a training worker talks to its machine's agent, and reports health
// and traces.
#pragma once

#include <functional>

#include "checkpoint/snapshot_id.h"
#include "health/policies/straggler_detector.h"
#include "io/file.h"
#include "observe/outage.h"
#include "observe/run_log.h"
#include "observe/worker_metrics.h"

namespace grappe {

enum class PauseRequest { none, pause, save_and_pause };

// The agent, as a training worker sees it. Any thread may call.
class AgentClient : public Interface<AgentClient> {
 public:
  virtual PauseRequest request() const = 0;
  // On rank 0, once all ranks have their state. `last_line` is how the metrics ended before.
  virtual void on_loaded(RunLog& log, const Json& last_line) = 0;
  // Registers the function that takes the just-in-time snapshot. `interrupt` is called until it
  // returns true, and calls its argument to report progress.
  virtual void set_exit_snapshotter(
      std::function<bool(const std::function<void()>&)> interrupt) = 0;

  // Hands a part of a snapshot to this machine's snapshot store.
  virtual void keep(const SnapshotPartId& name, const File& snapshot) = 0;
  // These three hand over memory that the next worker of this rank may use again. When this worker
  // ends, a sealed state becomes part `part` of a just-in-time snapshot of `parts`.
  virtual void share_state(const File& state, int part, int parts) = 0;
  virtual void share_scratch(const File& scratch) = 0;
  virtual void share_buffer(const File& buffer) = 0;
  // Replicates a kept part to another machine, if there is one. Throws PeerError.
  virtual void replicate(const SnapshotPartId& name, int64_t bytes) = 0;
  // Drops the snapshots older than `set`. Verified ones stay, unless `set` is verified too.
  virtual void drop_snapshots_before(const SnapshotId& set) = 0;

  virtual void on_saved(int64_t step) = 0;
  // An empty reason ends the outage.
  virtual void report_outage(Outage outage, const std::string& reason) = 0;

  // Ends the process.
  virtual void leave(bool has_finished) = 0;
};

// Where a worker reports on the run's health.
class HealthReporter : public Interface<HealthReporter> {
 public:
  // For example, "worker 3 on node7".
  virtual std::string name_of_worker(int rank) const = 0;
  // This worker's device is to be quarantined.
  virtual void report_faulty_device(const std::string& reason) = 0;

  // Only rank 0 calls these.
  virtual void report_straggler(const Straggler& straggler) = 0;
  virtual void report_network(RunLog& log, const std::string& transport, double bytes_per_s) = 0;
  // For `status`, by rank.
  virtual void report_workers(std::vector<WorkerMetrics> workers) = 0;
};

// Where traces are requested and written. A failure to write one is only a warning.
class TraceReporter : public Interface<TraceReporter> {
 public:
  virtual std::string name_of_track(int rank) const = 0;
  virtual void write_part(int64_t step, int rank, const std::string& events) = 0;

  // Only rank 0 calls these.
  virtual bool is_asked_for(int64_t step, bool follows_a_trace) = 0;
  virtual void join_parts(int64_t step) = 0;
  virtual void write_timeline(Json timeline) = 0;
};

}  // namespace grappe
