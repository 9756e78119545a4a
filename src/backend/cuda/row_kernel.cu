// Runs the row kernels on the GPU, where an item has a warp.
#include "backend/cuda/kernel_tools.cuh"
#include "backend/rows/row_kernels.h"

namespace grappe::cuda {

struct WarpLanes {
  __device__ static int index() { return lane_index(); }
  __device__ static constexpr int count() { return kLanes; }
  template <class T>
  __device__ static T sum(T value) {
    return across_warp(value, Sum());
  }
  __device__ static float max(float value) { return across_warp(value, Max()); }
  __device__ static int32_t min(int32_t value) {
    return across_warp(value, [](int32_t a, int32_t b) { return a < b ? a : b; });
  }
  __device__ static rows::Tally tally(bool holds) {
    const unsigned lanes = __ballot_sync(kAllLanes, holds);
    return {.before = __popc(lanes & ((1U << lane_index()) - 1)), .all = __popc(lanes)};
  }
  __device__ static void add(int64_t& total, int64_t amount) { add_atomically(total, amount); }
};

namespace {

template <class Body>
__global__ void __launch_bounds__(kThreads, 1) items_kernel(int64_t items, Body body) {
  if (thread_index() / kLanes < items) body(thread_index() / kLanes, WarpLanes());
}

}  // namespace

struct WarpRunner {
  using Lanes = WarpLanes;

  template <class Body>
  void operator()(int64_t items, Body body) const {
    start(queue, items_kernel<Body>, ceil_div(items, kWarps), items, body);
  }

  const Queue& queue;
};

void row_kernel(const Launch& launch, const Queue& queue) {
  rows::run_any(launch, WarpRunner{queue});
}

}  // namespace grappe::cuda
