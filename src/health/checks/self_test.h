// The self-test of a device, against silent data corruption and broken libraries.
#pragma once

#include <string>
#include <vector>

#include "backend/device.h"

namespace grappe {

// Runs every kernel and compares it with the reference back end. Returns a message for each
// mismatch. The work grows with the cube of `scale`, and takes a few milliseconds at 1. A GPU also
// runs a matmul that occupies all its multiprocessors.
std::vector<std::string> run_self_test(const Backend& backend, int index, DType type, int scale);

}  // namespace grappe
