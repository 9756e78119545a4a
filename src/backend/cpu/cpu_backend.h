#pragma once

#include <memory>

#include "backend/device.h"

namespace grappe {

// Each device that it opens runs kernels on `threads` threads, the caller's among them.
std::unique_ptr<Backend> make_cpu_backend(int threads);

}  // namespace grappe
