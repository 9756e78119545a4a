// Provides the fixture and helpers for tests that run the CUDA back end on an emulated GPU.
#pragma once

#include <gmock/gmock.h>

#include "backend/cuda/cuda_backend.h"
#include "cuda/doubles/runtime.h"
#include "support/training.h"

namespace grappe::test {

using emulator::runtime;

inline cuda::HostWait host_wait(std::chrono::milliseconds deadline = std::chrono::minutes(2)) {
  return {std::make_shared<cuda::Watchlist>(), deadline};
}

inline std::unique_ptr<Backend> emulated_backend(cuda::HostWait wait = host_wait()) {
  return cuda::make_backend(cuda::list_gpus(), std::move(wait));
}

// Resets the emulated runtime, so that each test begins with a healthy GPU.
class EmulatedGpu : public testing::Test {
 protected:
  void TearDown() override { runtime() = {}; }
};

}  // namespace grappe::test
