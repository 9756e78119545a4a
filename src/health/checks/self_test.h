// The self-test of a device, against silent data corruption and broken libraries.
#pragma once

#include <string>
#include <vector>

#include "backend/device.h"

namespace grappe {

// Runs every kernel, and holds it to the reference back end. Returns the mismatches, as "linear
// gives
// ... where ... is right". The work grows with the cube of `scale`, and takes a few milliseconds
// at 1. A GPU also gets a matmul that reaches all its multiprocessors.
std::vector<std::string> run_self_test(const Backend& backend, int index, DType type, int scale);

}  // namespace grappe
