#pragma once

#include "backend/device.h"

namespace grappe {

struct SelfTestResult {
  std::vector<OpKind> checked;
  std::vector<std::string> errors;  // "linear gives ... where ... is right"
};

// Runs every kernel on a device, and holds it to the plain fp64 loops. The work grows with the cube
// of `scale`, and takes a few milliseconds at 1. A GPU also gets a product that reaches all its
// multiprocessors.
SelfTestResult run_self_test(const Backend& backend, int index, DType type, int scale);

}  // namespace grappe
