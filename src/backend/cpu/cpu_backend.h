// The back end that runs kernels on the host's processor.
#pragma once

#include <memory>

#include "backend/cpu/bf16_instructions.h"
#include "backend/device.h"

namespace grappe {

// Each device that it opens runs kernels on `threads` threads, including the caller's.
std::unique_ptr<Backend> make_cpu_backend(
    int threads, cpu::Bf16Instructions bf16 = cpu::detect_bf16_instructions());

}  // namespace grappe
