// The matmuls of experts by CUTLASS's grouped GEMM, with the instructions that only sm_90 has.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "problems.cuh"

namespace grappe::cuda {
namespace {

using Element = cutlass::bfloat16_t;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm90;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;
using Shape = cute::Shape<int, int, int>;

// On an H100, pairs of blocks and smaller tiles were slower for most shapes.
template <class LayoutA, class LayoutB, class Result>
struct Hopper {
  static constexpr int kResultPack = 16 / sizeof(Result);
  using Tile = cute::Shape<cute::_128, cute::_256, cute::_64>;
  using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      Sm90, OpClassTensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float,
      float, Result, RowMajor*, kResultPack, Result, RowMajor*, kResultPack,
      cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Sm90, OpClassTensorOp, Element, LayoutA*, 8, Element, LayoutB*, 8, float, Tile, Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative>::CollectiveOp;
  using Device = cutlass::gemm::device::GemmUniversalAdapter<cutlass::gemm::kernel::GemmUniversal<
      cutlass::gemm::GroupProblemShape<Shape>, Mainloop, Epilogue>>;
};

// Of such a stride, only the distance between rows is stored.
template <class Stride>
Stride* strides_of(const Problems& problems, int operand, int experts) {
  static_assert(sizeof(Stride) == sizeof(int64_t));
  return reinterpret_cast<Stride*>(problems.strides + operand * experts);
}

template <class Device>
void multiply(const Launch& launch, const Queue& queue) {
  using Kernel = typename Device::GemmKernel;
  using Result = typename Device::ElementD;
  static_assert(sizeof(Shape) == sizeof(Sizes));
  const GroupedMatmul matmul(launch);
  const int experts = matmul.groups.experts;
  const Problems problems(launch.workspace, experts);
  std::byte** results = problems.addresses + 2 * experts;
  auto* result_strides = strides_of<typename Kernel::InternalStrideD>(problems, 2, experts);
  typename Device::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGrouped,
      {experts, reinterpret_cast<Shape*>(problems.sizes), nullptr},
      {const_cast<const Element**>(reinterpret_cast<Element**>(problems.addresses)),
       strides_of<typename Kernel::InternalStrideA>(problems, 0, experts),
       const_cast<const Element**>(reinterpret_cast<Element**>(problems.addresses + experts)),
       strides_of<typename Kernel::InternalStrideB>(problems, 1, experts)},
      {{},
       const_cast<const Result**>(reinterpret_cast<Result**>(results)),
       result_strides,
       reinterpret_cast<Result**>(results),
       result_strides}};
  arguments.epilogue.thread.beta = matmul.accumulate ? 1 : 0;
  arguments.hw_info.sm_count = queue.gpu.multiprocessors;
  if (Device::get_workspace_size(arguments) > kCutlassDescriptorBytes)
    fail_to_launch(cudaErrorLaunchOutOfResources);
  if (queue.is_dry_run) return;
  start(queue, describe_kernel, experts, matmul, problems);
  check_cutlass(Device()(arguments, launch.workspace, queue.acquire_stream()));
}

}  // namespace

void hopper_grouped_matmul(const Launch& launch, const Queue& queue) {
  const GroupedMatmul matmul(launch);
  if (matmul.a_transposed)
    return multiply<Hopper<ColumnMajor, RowMajor, float>::Device>(launch, queue);
  if (matmul.b_transposed)
    return multiply<Hopper<RowMajor, ColumnMajor, Element>::Device>(launch, queue);
  multiply<Hopper<RowMajor, RowMajor, Element>::Device>(launch, queue);
}

}  // namespace grappe::cuda
