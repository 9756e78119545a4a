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
  const Hardware& hardware;
  const HeldSignals& signals;
  std::string secret;
  std::shared_ptr<TelemetryTable> telemetry_table;
};

std::string worker_name(int rank, const std::string& host);

// The life of one worker process. The order names its generation, its place, its device and the
// interface.
[[noreturn]] void run_worker(const WorkerContext& context, const WorkerOrder& order,
                             Channel& to_agent);

}  // namespace grappe
