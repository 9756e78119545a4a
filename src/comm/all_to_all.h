// Lists the messages of an all-to-all, for any transport.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/device.h"

namespace grappe {

// In bytes of the first input and of the output. Either range may be empty.
struct Exchange {
  int peer;  // which may be this member itself
  Range sent;
  Range received;
};

// Both ends of a pair list theirs in the same order. `offsets` is a copy on the host of an
// ops::ExpertAllToAll's second input. Throws PeerError if those do not fit the operands.
std::vector<Exchange> exchanges_of(const Launch& launch, int member, int members,
                                   std::span<const int32_t> offsets);

}  // namespace grappe
