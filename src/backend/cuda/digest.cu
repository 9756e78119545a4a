// The kernels with which two algorithms are compared: noise, and a checksum of an operand's bits.
#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

constexpr int64_t kWordsPerThread = 64;

__device__ uint64_t hash_of_index(int64_t index) {
  const uint64_t product = static_cast<uint64_t>(index) * 0x9e3779b97f4a7c15U;
  return product >> 29U ^ product;
}

template <class T>
void fill_floats(const Operand& x, const Queue& queue) {
  T* values = x.as<T>();
  for_each(queue, x.size(), [=] __device__(int64_t i) {
    values[i] = static_cast<T>(static_cast<float>(hash_of_index(i) % 65536) / 512 - 64);
  });
}

__global__ void __launch_bounds__(kThreads)
    digest_kernel(const uint16_t* words, int64_t count, int64_t* digest) {
  const int64_t first = blockIdx.x * kWordsPerThread * kThreads + threadIdx.x;
  uint64_t sum = 0;
#pragma unroll 16
  for (int64_t i = 0; i < kWordsPerThread; ++i) {
    const int64_t at = first + i * kThreads;
    // A factor for each place, so that changes in two places do not cancel.
    if (at < count) sum += words[at] * (hash_of_index(at) | 1U);
  }
  sum = across_warp(sum, Sum());
  if (lane_index() == 0) add_atomically(*digest, static_cast<int64_t>(sum));
}

}  // namespace

void fill_with_noise(const Operand& x, const Queue& queue) {
  (x.type == DType::bf16 ? fill_floats<Bf16> : fill_floats<float>)(x, queue);
}

void digest_bits(const Operand& x, const Operand& digest, const Queue& queue) {
  fill_with_zeros(digest, queue);
  const int64_t count = x.bytes() / 2;
  start(queue, digest_kernel, ceil_div(count, kWordsPerThread * kThreads), x.as<uint16_t>(), count,
        digest.as<int64_t>());
}

}  // namespace grappe::cuda
