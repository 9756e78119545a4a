#pragma once

#include "base/json.h"
#include "runtime/hardware.h"

// The measurements of `grappe doctor`. Each gives a JSON object in which what is unknown is null,
// and "error" says why it could not be taken. The caller must have no other thread.

namespace grappe {

// An array: each GPU in use, or the processor.
Json check_devices(const Hardware& hardware);
Path nearest_folder(const Path& folder);  // that exists
// Of the nearest folder.
Json check_disk(const Path& folder);

struct NetworkCheck {
  ClusterSection cluster;
  std::string prefix;
  std::optional<int> machines;  // to wait for; otherwise, those that come within a few seconds
  Path shared_folder;           // empty where there is no run to name one
};
// With the other machines that run this at the same time. It also holds "shared_directory".
Json check_network(const NetworkCheck& meeting, const Hardware& hardware);

// An array: how each machine sees a folder that the first one writes to, and its clock.
Json check_sharing(Rendezvous& room, int index, int machines, const Path& folder);

// Adds "findings", each with its cure, and the "verdict".
void diagnose(Json& report);

}  // namespace grappe
