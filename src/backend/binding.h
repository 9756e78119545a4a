#pragma once

#include <array>

#include "backend/device.h"
#include "ir/program.h"

namespace grappe {

// Where each storage begins. Null ones give null operands, which is enough to ask for sizes.
using StorageBases = std::array<std::byte*, kStorageCount>;

Launch to_launch(const Program& program, const Instruction& instruction, const StorageBases& bases);

// The scratch memory that the program's kernels share.
int64_t workspace_bytes(const Program& program, const Backend& backend);

}  // namespace grappe
