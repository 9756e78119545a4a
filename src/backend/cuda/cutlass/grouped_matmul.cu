// The matmuls of experts on tensor cores, by CUTLASS's grouped GEMM. A kernel writes each expert's
// sizes and addresses, and CUTLASS's blocks then schedule themselves, so the host does not wait.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_grouped.h>
#include <cutlass/gemm/kernel/default_gemm_grouped.h>

#include "backend/cuda/kernel_tools.cuh"
#include "backend/grouped_matmul.h"

namespace grappe::cuda {
namespace {

using Element = cutlass::bfloat16_t;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

// Ampere's instructions, which all later GPUs have. Four stages take 64 KB of shared memory.
template <class LayoutA, class LayoutB, class Result>
using Gemm = cutlass::gemm::device::GemmGrouped<typename cutlass::gemm::kernel::DefaultGemmGrouped<
    Element, LayoutA, cutlass::ComplexTransform::kNone, 8, Element, LayoutB,
    cutlass::ComplexTransform::kNone, 8, Result, RowMajor, float, cutlass::arch::OpClassTensorOp,
    cutlass::arch::Sm80, cutlass::gemm::GemmShape<128, 128, 32>,
    cutlass::gemm::GemmShape<64, 64, 32>, cutlass::gemm::GemmShape<16, 8, 16>,
    cutlass::epilogue::thread::LinearCombination<Result, 16 / sizeof(Result), float, float>,
    cutlass::gemm::threadblock::GemmBatchedIdentityThreadblockSwizzle, 4>::GemmKernel>;

// Arrays in the workspace, with an entry for each expert.
struct Problems {
  Problems(std::byte* workspace, int64_t experts)
      : addresses(reinterpret_cast<std::byte**>(workspace)),
        strides(reinterpret_cast<int64_t*>(addresses + 3 * experts)),
        sizes(reinterpret_cast<cutlass::gemm::GemmCoord*>(strides + 3 * experts)) {
    static_assert(3 * sizeof *addresses + 3 * sizeof *strides + sizeof *sizes <=
                  kCutlassBytesPerExpert);
  }

  std::byte** addresses;  // these two have those of a, then those of b, then those of c
  int64_t* strides;
  cutlass::gemm::GemmCoord* sizes;
};

// A block takes an expert. One without rows is left out, and its gradient is cleared here.
__global__ void __launch_bounds__(kThreads)
    describe_kernel(GroupedMatmul matmul, Problems problems) {
  const int expert = static_cast<int>(blockIdx.x);
  const auto [a, b, c] = matmul.part(expert);
  if (a.rows == 0 && matmul.a_transposed && !matmul.accumulate) {
    for (int64_t i = threadIdx.x; i < c.rows * c.columns / 4; i += kThreads)
      store(Floats<4>{}, reinterpret_cast<float*>(c.data) + 4 * i);
  }
  if (threadIdx.x > 0) return;
  int at = expert;
  for (const Operand& x : {a, b, c}) {
    problems.addresses[at] = x.data;
    problems.strides[at] = x.columns;
    at += matmul.groups.experts;
  }
  problems.sizes[expert] = {a.rows == 0 ? 0 : static_cast<int>(c.rows), static_cast<int>(c.columns),
                            static_cast<int>(matmul.a_transposed ? a.rows : a.columns)};
}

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
  Device gemm;
  const typename Device::Arguments arguments(
      problems.sizes, experts, blocks, {1.0F, matmul.accumulate ? 1.0F : 0.0F},
      reinterpret_cast<Element**>(addresses(0)), reinterpret_cast<Element**>(addresses(1)), results,
      results, strides(0), strides(1), strides(2), strides(2));
  if (gemm(arguments, nullptr, queue.acquire_stream()) == cutlass::Status::kSuccess) return;
  // CUTLASS has taken the error. Only a fault of the device is still there.
  const cudaError_t fault = cudaPeekAtLastError();
  fail_to_launch(fault != cudaSuccess ? fault : cudaErrorInvalidConfiguration);
}

}  // namespace

void cutlass_grouped_matmul(const Launch& launch, const Queue& queue) {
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
