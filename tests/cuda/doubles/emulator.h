// Emulates CUDA kernels on the host: a launch runs one block at a time, with a fiber for each
// thread. It is included before each CUDA source so that the host compiler can build it, and it
// uses the toolkit's own types.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <array>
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
  uint3 block_size;
};
const Indices& indices() noexcept;

void synchronize_block();
// Waits for the whole warp, and returns the words that each lane passed in.
using LaneWords = std::array<uint32_t, 6>;
const LaneWords* exchange_in_warp(const LaneWords& own);

// As large as the launch asked for.
std::byte* dynamic_shared_memory();
// The destination holds garbage until the thread awaits its copies. Without `from`, it gets zeros.
void start_copy(void* to, const void* from);
void finish_copies();

cudaError_t enqueue_grid(const cudaLaunchConfig_t& config, const void* kernel,
                         std::function<void()> thread);
void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

template <class... Parameters, class... Arguments>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                   Arguments... arguments) {
  return enqueue_grid(*config, reinterpret_cast<const void*>(kernel),
                      [=] { kernel(arguments...); });
}

template <class T>
T shuffle(unsigned /*all lanes*/, T value, int lane) {
  LaneWords words{};
  std::memcpy(words.data(), &value, sizeof value);
  std::memcpy(&value, exchange_in_warp(words)[lane].data(), sizeof value);
  return value;
}

template <class T>
T shuffle_xor(unsigned lanes, T value, int distance) {
  return shuffle(lanes, value, static_cast<int>(indices().thread.x % 32) ^ distance);
}

inline unsigned ballot(unsigned /*all lanes*/, bool vote) {
  const LaneWords* votes = exchange_in_warp({vote ? 1U : 0U});
  unsigned mask = 0;
  for (int lane = 0; lane < 32; ++lane) mask |= votes[lane][0] << lane;
  return mask;
}

inline void atomic_add(unsigned long long* total, unsigned long long amount) { *total += amount; }

}  // namespace grappe::emulator

// No macro, since a launch's config has a member of this name.
inline const uint3& blockDim =  // NOLINT(readability-identifier-naming)
    grappe::emulator::indices().block_size;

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
#define __uint_as_float(bits) __builtin_bit_cast(float, bits)
#define __popc __builtin_popcount
#define __stwb(address, value) (*(address) = (value))
#define atomicAdd grappe::emulator::atomic_add
#define cudaLaunchKernelEx grappe::emulator::launch
