// The entry point of a worker process, which trains as one rank for one generation.
#pragma once

#include "cluster/worker/messages.h"
#include "io/channel.h"
#include "io/signals.h"
#include "resolve/resolved_run.h"
#include "runtime/telemetry.h"

namespace grappe {

// What a worker inherits from its agent.
struct WorkerContext {
  const ResolvedRun& run;
  const WorkerSetup& hardware;
  const HeldSignals& signals;
  std::string secret;
  std::shared_ptr<TelemetryTable> telemetry_table;
};

std::string worker_name(int rank, const std::string& host);

// Runs the worker until its process exits. The order gives its generation, rank, device and network
// interface.
[[noreturn]] void run_worker(const WorkerContext& context, const WorkerIdentity& order,
                             Channel& to_agent);

}  // namespace grappe
