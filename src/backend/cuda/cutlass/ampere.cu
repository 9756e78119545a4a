// The matmuls of experts by CUTLASS's grouped GEMM, with the instructions that all GPUs have.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_grouped.h>
#include <cutlass/gemm/kernel/default_gemm_grouped.h>

#include "problems.cuh"

namespace grappe::cuda {
namespace {

using Element = cutlass::bfloat16_t;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

// Four stages take 64 KB of shared memory.
template <class LayoutA, class LayoutB, class Result>
using Gemm = cutlass::gemm::device::GemmGrouped<typename cutlass::gemm::kernel::DefaultGemmGrouped<
    Element, LayoutA, cutlass::ComplexTransform::kNone, 8, Element, LayoutB,
    cutlass::ComplexTransform::kNone, 8, Result, RowMajor, float, cutlass::arch::OpClassTensorOp,
    cutlass::arch::Sm80, cutlass::gemm::GemmShape<128, 128, 32>,
    cutlass::gemm::GemmShape<64, 64, 32>, cutlass::gemm::GemmShape<16, 8, 16>,
    cutlass::epilogue::thread::LinearCombination<Result, 16 / sizeof(Result), float, float>,
    cutlass::gemm::threadblock::GemmBatchedIdentityThreadblockSwizzle, 4>::GemmKernel>;

template <class Device>
void multiply(const GroupedMatmul& matmul, const Problems& problems, const Queue& queue) {
  using Result = typename Device::ElementC;
  const int experts = matmul.groups.experts;
  const auto addresses = [&](int operand) { return problems.addresses + operand * experts; };
  const auto strides = [&](int operand) { return problems.strides + operand * experts; };
  auto** results = reinterpret_cast<Result**>(addresses(2));
  // As many blocks as the GPU holds at once.
  const int blocks = Device::sufficient();
  if (blocks <= 0) fail_to_launch(cudaErrorLaunchOutOfResources);
  if (queue.is_dry_run) return;
  static_assert(sizeof(cutlass::gemm::GemmCoord) == sizeof(Sizes));
  Device gemm;
  const typename Device::Arguments arguments(
      reinterpret_cast<cutlass::gemm::GemmCoord*>(problems.sizes), experts, blocks,
      {1.0F, matmul.accumulate ? 1.0F : 0.0F}, reinterpret_cast<Element**>(addresses(0)),
      reinterpret_cast<Element**>(addresses(1)), results, results, strides(0), strides(1),
      strides(2), strides(2));
  check_cutlass(gemm(arguments, nullptr, queue.acquire_stream()));
}

}  // namespace

void ampere_grouped_matmul(const Launch& launch, const Queue& queue) {
  const GroupedMatmul matmul(launch);
  const Problems problems(launch.workspace, matmul.groups.experts);
  start(queue, describe_kernel, matmul.groups.experts, matmul, problems);
  if (matmul.a_transposed)
    return multiply<Gemm<ColumnMajor, RowMajor, float>>(matmul, problems, queue);
  if (matmul.b_transposed)
    return multiply<Gemm<RowMajor, ColumnMajor, Element>>(matmul, problems, queue);
  multiply<Gemm<RowMajor, RowMajor, Element>>(matmul, problems, queue);
}

}  // namespace grappe::cuda
