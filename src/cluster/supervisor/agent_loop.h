// The event loop of a machine's agent. It feeds signals, store updates and worker messages to the
// Agent state machine, and reports its state to the user and the run directory.
#pragma once

#include "cluster/store/store.h"
#include "cluster/supervisor/dashboard.h"
#include "cluster/supervisor/emergency_checkpoint.h"
#include "cluster/supervisor/local_worker_group.h"
#include "cluster/supervisor/run_directory_io.h"
#include "io/signals.h"

namespace grappe {

// Holds the seconds between SIGTERM and the kill that follows it. `grappe submit` sets it.
constexpr const char* kGraceVariable = "GRAPPE_GRACE";

struct MachineParts {
  const ResolvedRun& run;
  const HeldSignals& signals;
  Store& store;
  LocalWorkerGroup& worker_group;
  RunDirectoryIo& leader_io;
  StorageProbe& storage;
  PeerClient& peers;
  SnapshotStore& snapshot_store;
  Dashboard& dashboard;
};

// Runs the loop until this machine leaves the run. Throws if it leaves because of a failure.
ExitCode run_agent(const MachineParts& parts, const Member& self);

}  // namespace grappe
