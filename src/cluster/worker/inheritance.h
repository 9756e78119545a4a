// Receives what an agent hands to a new worker: its generation's assignment, and memory.
#pragma once

#include "cluster/coordinator/membership.h"
#include "io/channel.h"
#include "train/worker_task.h"

namespace grappe {

struct Inheritance {
  RankAssignment assignment{};
  std::shared_ptr<const Readable> source_part{};  // part `rank % parts` of the source, or null
  InheritedMemory memory{};
};

// Must be called before anything else reads from the channel.
Inheritance receive_inheritance(Channel& from_agent, int handovers);

}  // namespace grappe
