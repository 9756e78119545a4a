// The measurements of `grappe doctor`. Each returns JSON in which unknown values are null, and
// "error" says why a measurement failed. The caller must be single-threaded.
#pragma once

#include "base/json.h"
#include "runtime/hardware.h"

namespace grappe {

// Returns an array with an entry for each GPU in use, or one for the CPU.
Json check_devices(const WorkerSetup& hardware);
// Returns `folder`, or its nearest ancestor that exists.
Path nearest_folder(const Path& folder);
// Measures the disk of nearest_folder(folder).
Json check_disk(const Path& folder);

struct NetworkCheckOptions {
  ClusterSection cluster;
  std::string prefix;
  std::optional<int> machines;  // how many to wait for; by default, all that join within seconds
  Path shared_folder;           // the run directory, or empty if there is no run
};
// Measures the links to the other machines that run this check at the same time. The result also
// has the member "shared_directory".
Json check_network(const NetworkCheckOptions& check, const WorkerSetup& hardware);

// Returns an array with an entry for each machine: how it sees a folder that the first machine
// writes to, and its clock's offset.
Json check_sharing(Rendezvous& rendezvous, int index, int machines, const Path& folder);

// Adds the "findings", each with its remedy, and the "verdict" to the report.
void diagnose(Json& report);

}  // namespace grappe
