// cuBLASLt is column-major, so it sees each of our matrices as its transpose. This file therefore
// asks it for c^T = b^T a^T: our b is its A, and our a is its B.
#include "backend/cuda/cublas_matmul.h"

#include <cublasLt.h>

#include <array>
#include <bit>
#include <map>

#include "backend/cuda/check.h"
#include "backend/cuda/cuda_stream.h"
#include "backend/matmul_operands.h"

namespace grappe::cuda {
namespace {

constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;  // as NVIDIA advises for Hopper
constexpr int kMaxKernels = 3;                            // that one call launches, with split-K
constexpr int kCandidates = 8;
constexpr double kWorthwhileSpeedup = 1.02;  // less is within the noise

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

  // The heuristics' first choice defines the bits, which must not depend on any timing.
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
    std::array<cublasLtMatmulHeuristicResult_t, kCandidates> found{};
    int count = 0;
    const std::string action = fmt::format("find an algorithm for a {} x {} matmul in {}", p.c.rows,
                                           p.c.columns, name_of(p.a.type));
    check_blas(cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), first.get(), second.get(),
                                              result.get(), result.get(), preference, kCandidates,
                                              found.data(), &count),
               action);
    check_blas(count == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : found[0].state, action);
    for (const auto& each : std::span(found).first(count)) {
      if (each.state == CUBLAS_STATUS_SUCCESS) candidates.push_back(each.algo);
    }
  }

  OwnedLayout first;
  OwnedLayout second;
  OwnedLayout result;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
  std::vector<cublasLtMatmulAlgo_t> candidates;  // once tuned, only the chosen one
  size_t chosen = 0;
};

struct CublasMatmul::State {
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  OwnedDeviceMemory workspace = allocate_device_memory(kWorkspaceBytes);
  std::map<std::tuple<MatrixKey, MatrixKey, MatrixKey, int, bool>, MatmulPlan> plans;

  MatmulPlan& plan_for(const BatchedMatmul& p) {
    return plans
        .try_emplace({key_of(p.a), key_of(p.b), key_of(p.c), p.count, p.accumulate}, handle.get(),
                     p)
        .first->second;
  }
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
  const MatmulPlan& plan = state_->plan_for(matmul);
  if (queue.is_dry_run) return;
  const float alpha = 1;
  const float beta = accumulate ? 1 : 0;
  check_blas(
      cublasLtMatmul(handle, plan.operation.get(), &alpha, b.data, plan.first.get(), a.data,
                     plan.second.get(), &beta, c.data, plan.result.get(), c.data, plan.result.get(),
                     &plan.candidates[plan.chosen], state_->workspace.get(), kWorkspaceBytes,
                     queue.acquire_stream(kMaxKernels)),
      "multiply");
}

void CublasMatmul::tune(const BatchedMatmul& matmul, const Queue& queue,
                        const std::function<int64_t()>& digest) {
  MatmulPlan& plan = state_->plan_for(matmul);
  if (plan.candidates.size() == 1) return;
  const int64_t expected = digest();
  std::map<size_t, double> seconds = {{0, 0}};
  for (plan.chosen = 1; plan.chosen < plan.candidates.size(); ++plan.chosen) {
    if (digest() == expected) seconds[plan.chosen] = 0;
  }
  // In turns, since the clock falls as the GPU reaches its power limit.
  const int64_t terms = matmul.a.is_transposed ? matmul.a.rows : matmul.a.columns;
  const int64_t repeats =
      std::clamp<int64_t>(200'000'000'000 / (matmul.c.rows * matmul.c.columns * terms), 1, 8);
  for (int round = 0; round < 3; ++round) {
    for (auto& [candidate, total] : seconds) {
      plan.chosen = candidate;
      CudaClock clock(queue.stream);
      multiply(matmul, queue);  // so that the GPU is busy while the host queues the others
      clock.time([&] {
        for (int64_t i = 0; i < repeats; ++i) multiply(matmul, queue);
      });
      queue.stream.finish();
      total += clock.seconds();
    }
  }
  seconds[0] /= kWorthwhileSpeedup;
  const auto fastest = std::ranges::min_element(seconds, {}, [](auto each) { return each.second; });
  plan.candidates = {plan.candidates[fastest->first]};
  plan.chosen = 0;
}

BatchedMatmul whole_matmul(const Launch& launch) {
  const MatmulOperands p(launch);
  const auto whole = [](const Operand& x, bool is_transposed) {
    return MatrixBatch{.data = x.data,
                       .type = x.type,
                       .rows = x.rows,
                       .columns = x.columns,
                       .row_stride = x.columns,
                       .batch_stride = 0,
                       .is_transposed = is_transposed};
  };
  return {.a = whole(p.a, p.a_transposed),
          .b = whole(p.b, p.b_transposed),
          .c = whole(p.c, false),
          .count = 1,
          .accumulate = p.accumulate};
}

void matmul(const Launch& launch, const Queue& queue) {
  const MatmulOperands p(launch);
  // cuBLASLt takes no empty matrices, and a tensor-parallel rank may have no tokens.
  if (p.a.size() > 0) return queue.matmuls.multiply(whole_matmul(launch), queue);
  if (!p.accumulate) fill_with_zeros(p.c, queue);
}

}  // namespace grappe::cuda
