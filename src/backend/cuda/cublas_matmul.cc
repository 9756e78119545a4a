// cuBLASLt is column-major, so it sees each of our matrices as its transpose. This file therefore
// asks it for c^T = b^T a^T: our b is its A, and our a is its B.
#include "backend/cuda/cublas_matmul.h"

#include <cublasLt.h>

#include <array>
#include <bit>
#include <map>

#include "backend/cuda/check.h"
#include "backend/matmul_operands.h"

namespace grappe::cuda {
namespace {

constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;  // as NVIDIA advises for Hopper
constexpr int kMaxKernels = 3;                            // that one call launches, with split-K

void check_blas(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message =
      fmt::format("cuBLASLt could not {}: {}", action, cublasLtGetStatusString(status));
  if (status == CUBLAS_STATUS_EXECUTION_FAILED) throw DeviceError(message);
  throw std::runtime_error(message);
}

// The alignment that all matrices of the batch have. The heuristics assume 256 bytes by default.
uint32_t alignment_of(const MatrixBatch& x) {
  const uint64_t bits =
      reinterpret_cast<uintptr_t>(x.data) | x.batch_stride * size_of(x.type) | 256U;
  return 1U << std::countr_zero(bits);
}

using OwnedLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

OwnedLayout describe(const MatrixBatch& x, int32_t count) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&layout, x.type == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F,
                                        x.columns, x.rows, x.row_stride),
             "describe a matrix");
  OwnedLayout owner(layout);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check_blas(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value),
               "describe a batch");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count);
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, x.batch_stride);
  return owner;
}

using MatrixKey = std::array<int64_t, 7>;

MatrixKey key_of(const MatrixBatch& x) {
  return {static_cast<int64_t>(x.type), x.rows,         x.columns, x.row_stride, x.batch_stride,
          x.is_transposed ? 1 : 0,      alignment_of(x)};
}

}  // namespace

struct MatmulPlan {
  MatmulPlan(cublasLtHandle_t handle, const BatchedMatmul& p)
      : first(describe(p.b, p.count)),
        second(describe(p.a, p.count)),
        result(describe(p.c, p.count)) {
    // CUBLAS_COMPUTE_32F never rounds fp32 operands to TF32.
    cublasLtMatmulDesc_t description = nullptr;
    check_blas(cublasLtMatmulDescCreate(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F),
               "describe a matmul");
    operation.reset(description);
    const auto set_transpose = [&](cublasLtMatmulDescAttributes_t attribute, const MatrixBatch& x) {
      const int32_t value = x.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      check_blas(cublasLtMatmulDescSetAttribute(description, attribute, &value, sizeof value),
                 "describe a matmul");
    };
    set_transpose(CUBLASLT_MATMUL_DESC_TRANSA, p.b);
    set_transpose(CUBLASLT_MATMUL_DESC_TRANSB, p.a);
    choose_algorithm(handle, p);
  }

  // The heuristics' first choice. Timing several would let the bits differ from run to run.
  void choose_algorithm(cublasLtHandle_t handle, const BatchedMatmul& p) {
    cublasLtMatmulPreference_t preference = nullptr;
    check_blas(cublasLtMatmulPreferenceCreate(&preference), "start a search");
    const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_blas(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value),
                 "limit a search");
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(p.b));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(p.a));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(p.c));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(p.c));
    cublasLtMatmulHeuristicResult_t found{};
    int count = 0;
    const std::string action = fmt::format("find an algorithm for a {} x {} matmul in {}", p.c.rows,
                                           p.c.columns, name_of(p.a.type));
    check_blas(
        cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), first.get(), second.get(),
                                       result.get(), result.get(), preference, 1, &found, &count),
        action);
    check_blas(count == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : found.state, action);
    algorithm = found.algo;
  }

  OwnedLayout first;
  OwnedLayout second;
  OwnedLayout result;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
  cublasLtMatmulAlgo_t algorithm{};
};

struct CublasMatmul::State {
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  OwnedDeviceMemory workspace = allocate_device_memory(kWorkspaceBytes);
  std::map<std::tuple<MatrixKey, MatrixKey, MatrixKey, int>, MatmulPlan> plans;
};

CublasMatmul::CublasMatmul() : state_(std::make_unique<State>()) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "start");
  state_->handle.reset(handle);
}

CublasMatmul::~CublasMatmul() = default;

void CublasMatmul::multiply(const BatchedMatmul& matmul, const Queue& queue) {
  const auto& [a, b, c, count, accumulate] = matmul;
  cublasLtHandle_t handle = state_->handle.get();
  const MatmulPlan& plan =
      state_->plans.try_emplace({key_of(a), key_of(b), key_of(c), count}, handle, matmul)
          .first->second;
  if (queue.is_dry_run) return;
  const float alpha = 1;
  const float beta = accumulate ? 1 : 0;
  check_blas(cublasLtMatmul(handle, plan.operation.get(), &alpha, b.data, plan.first.get(), a.data,
                            plan.second.get(), &beta, c.data, plan.result.get(), c.data,
                            plan.result.get(), &plan.algorithm, state_->workspace.get(),
                            kWorkspaceBytes, queue.acquire_stream(kMaxKernels)),
             "multiply");
}

void matmul(const Launch& launch, const Queue& queue) {
  const MatmulOperands p(launch);
  // cuBLASLt takes no empty matrices, and a tensor-parallel rank may have no tokens.
  if (p.a.size() == 0) {
    if (!p.accumulate) fill_with_zeros(p.c, queue);
    return;
  }
  const auto whole = [](const Operand& x, bool is_transposed) {
    return MatrixBatch{.data = x.data,
                       .type = x.type,
                       .rows = x.rows,
                       .columns = x.columns,
                       .row_stride = x.columns,
                       .batch_stride = 0,
                       .is_transposed = is_transposed};
  };
  queue.matmuls.multiply({.a = whole(p.a, p.a_transposed),
                          .b = whole(p.b, p.b_transposed),
                          .c = whole(p.c, false),
                          .count = 1,
                          .accumulate = p.accumulate},
                         queue);
}

}  // namespace grappe::cuda
