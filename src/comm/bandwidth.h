// Measures the network bandwidth within a process group.
#pragma once

#include "comm/communicator.h"

namespace grappe {

// Times an all-reduce of `bytes` among `members` ranks, which must all call this. Returns the bytes
// per second that each rank sends (NCCL's bus bandwidth), which is comparable to a link's speed.
double measure_bandwidth(Device& device, Communicator& communicator, int members, int64_t bytes);

}  // namespace grappe
