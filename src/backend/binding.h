// Binds a program's instructions to addresses in device memory, which turns them into launches.
#pragma once

#include <map>

#include "backend/device.h"
#include "ir/program.h"

namespace grappe {

using RegionBases = std::map<Region, std::byte*>;

// Operands in a region without a base are null, which is enough to ask for sizes.
Launch to_launch(const Program& program, const Instruction& instruction, const RegionBases& bases);

// The scratch memory that the program's kernels share.
int64_t workspace_bytes(const Program& program, const Backend& backend);

}  // namespace grappe
