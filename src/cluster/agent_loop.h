#pragma once

#include "cluster/last_save.h"
#include "cluster/process/local_crew.h"
#include "cluster/process/signals.h"
#include "cluster/run_office.h"
#include "cluster/show/page_server.h"
#include "cluster/store/store.h"

namespace grappe {

// The seconds between SIGTERM and the kill that follows it. `submit` sets it.
constexpr const char* kGraceVariable = "GRAPPE_GRACE";

struct MachineParts {
  const TrainingRun& run;
  const HeldSignals& signals;
  Store& store;
  LocalCrew& crew;
  RunOffice& office;
  StorageWatch& storage;
  PeerClient& peers;
  Vault& vault;
  PageServer& page;
};

// Carries events to the agent, and what it knows to the user and the run directory, until this
// machine leaves the run. Throws where that is in failure.
ExitCode run_agent(const MachineParts& parts, const Member& self);

}  // namespace grappe
