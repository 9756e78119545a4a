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
  return cuda::make_backend(cuda::take_inventory(), std::move(wait));
}

// Each test begins with a sound GPU.
class EmulatedGpu : public testing::Test {
 protected:
  void TearDown() override { runtime() = {}; }
};

}  // namespace grappe::test
