// Valid indices for a kernel of the experts that runs outside its program, to be checked or timed.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/device.h"

namespace grappe {

// The contents of the launch's last input if all experts have the same load. Empty for an op that
// takes no indices.
std::vector<int32_t> even_routing(const Launch& launch);

}  // namespace grappe
