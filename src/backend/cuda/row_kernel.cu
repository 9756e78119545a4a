// Runs the row kernels on the GPU, where an item has a warp, or a whole block if items are few and
// long.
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
  __device__ static int32_t min(int32_t value) { return across_warp(value, Min()); }
  __device__ static rows::Tally tally(bool holds) {
    const unsigned lanes = __ballot_sync(kAllLanes, holds);
    return {.before = __popc(lanes & ((1U << lane_index()) - 1)), .all = __popc(lanes)};
  }
  __device__ static void add(int64_t& total, int64_t amount) { add_atomically(total, amount); }
};

struct BlockLanes {
  __device__ static int index() { return thread_in_block(); }
  __device__ static constexpr int count() { return kMostThreads; }
  template <class T>
  __device__ static T sum(T value) {
    return across_block(value, Sum());
  }
  __device__ static rows::Tally tally(bool holds) {
    const rows::Tally in_warp = WarpLanes::tally(holds);
    const int of_warp = exchange_between_warps(in_warp.all);
    return {.before = in_warp.before + WarpLanes::sum(lane_index() < warp_index() ? of_warp : 0),
            .all = WarpLanes::sum(of_warp)};
  }
};

namespace {

constexpr int64_t kLongItem = 2048;  // rows of the first operand, from which a block pays

template <class Body>
__global__ void __launch_bounds__(kMostThreads, 1) long_items_kernel(Body body) {
  body(int64_t{blockIdx.x}, BlockLanes());
}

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

struct BlockRunner {
  using Lanes = BlockLanes;

  template <class Body>
  void operator()(int64_t items, Body body) const {
    start(queue, long_items_kernel<Body>, Grid{items, kMostThreads}, body);
  }

  const Queue& queue;
};

void row_kernel(const Launch& launch, const Queue& queue) {
  const Op& op = launch.op;
  // Each item of these ops goes through all tokens.
  if (launch.inputs[0].rows >= kLongItem) {
    const BlockRunner runner{queue};
    if (op.is<ops::SortByExpert>()) return rows::run(op.as<ops::SortByExpert>(), launch, runner);
    if (op.is<ops::SinkGradient>()) return rows::run(op.as<ops::SinkGradient>(), launch, runner);
    if (op.is<ops::DeltaGatesBackward>())
      return rows::run(op.as<ops::DeltaGatesBackward>(), launch, runner);
    if (op.is<ops::ScaleQkWeightGradient>())
      return rows::run(op.as<ops::ScaleQkWeightGradient>(), launch, runner);
  }
  rows::run_any(launch, WarpRunner{queue});
}

}  // namespace grappe::cuda
