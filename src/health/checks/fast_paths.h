// Checks the matmuls and the fused attention that a GPU runs through libraries, at a run's own
// shapes.
#pragma once

#include "backend/device.h"

namespace grappe {

// Whether a GPU runs the op through a library.
bool has_fast_path(const Op& op);

// Runs such an op on random inputs, at its real shapes and addresses, and so overwrites its
// operands. A matmul is compared with fp64 sums at sampled elements, and fused attention with the
// unfused path at all elements. Returns the mismatch, or an empty string.
std::string check_fast_path(Device& device, const Launch& launch, int64_t workspace_bytes);

}  // namespace grappe
