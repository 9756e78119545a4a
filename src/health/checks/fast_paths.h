#pragma once

#include "backend/device.h"

namespace grappe {

// Whether a GPU gives the op to a library.
bool has_fast_path(const Op& op);

// Runs such an op on random inputs, at its own shapes and addresses, and so overwrites its
// operands. A matmul is held to fp64 sums at some of its elements, and fused attention to the
// unfused at all. Returns the mismatch, or nothing.
std::string check_fast_path(Device& device, const Launch& launch, int64_t workspace_bytes);

}  // namespace grappe
