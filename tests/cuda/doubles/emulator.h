// Emulates CUDA kernels on the host: a launch runs one block at a time, with a fiber for each
// thread. It is included before each CUDA source so that the host compiler can build it, and it
// uses the toolkit's own types.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <functional>

namespace grappe::emulator {

// The order in which threads, warps and blocks are scheduled. Each runs as far as it can, which
// exposes missing barriers.
enum class Order { forward, backward, shuffled };
void set_order(Order order);

struct Indices {
  uint3 thread;
  uint3 block;
};
const Indices& indices();

void synchronize_block();
// Waits for the whole warp, and returns the value that each lane passed in.
const uint64_t* exchange_in_warp(uint64_t own);

cudaError_t enqueue_grid(const cudaLaunchConfig_t& config, const void* kernel,
                         std::function<void()> thread);
void run_grid(dim3 grid, dim3 block, const std::function<void()>& thread);

template <class... Parameters, class... Arguments>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                   Arguments... arguments) {
  return enqueue_grid(*config, reinterpret_cast<const void*>(kernel),
                      [=] { kernel(arguments...); });
}

template <class T>
T shuffle(unsigned /*all lanes*/, T value, int lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, &exchange_in_warp(bits)[lane], sizeof value);
  return value;
}

template <class T>
T shuffle_xor(unsigned lanes, T value, int distance) {
  return shuffle(lanes, value, static_cast<int>(indices().thread.x % 32) ^ distance);
}

inline unsigned ballot(unsigned /*all lanes*/, bool vote) {
  const uint64_t* votes = exchange_in_warp(vote ? 1 : 0);
  unsigned mask = 0;
  for (int lane = 0; lane < 32; ++lane) mask |= static_cast<unsigned>(votes[lane]) << lane;
  return mask;
}

inline void atomic_add(unsigned long long* total, unsigned long long amount) { *total += amount; }

}  // namespace grappe::emulator

#undef __shared__
#undef __launch_bounds__
// All shared memory is in one section, so that it can be poisoned before each block.
#define __shared__ static __attribute__((section("emulated_shared")))
#define __launch_bounds__(...)
#define threadIdx grappe::emulator::indices().thread
#define blockIdx grappe::emulator::indices().block
#define __syncthreads grappe::emulator::synchronize_block
#define __shfl_sync grappe::emulator::shuffle
#define __shfl_xor_sync grappe::emulator::shuffle_xor
#define __ballot_sync grappe::emulator::ballot
#define __ffs __builtin_ffs
#define __popc __builtin_popcount
#define __stwb(address, value) (*(address) = (value))
#define atomicAdd grappe::emulator::atomic_add
#define cudaLaunchKernelEx grappe::emulator::launch
