// A test double of cuBLASLt that enforces its documented rules: column-major storage, leading
// dimensions, the sizes of attributes, and the alignment that an algorithm was chosen for.

#include <cublasLt.h>

#include <array>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "cuda/doubles/runtime.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace {

using grappe::emulator::is_device_memory;
using grappe::emulator::runtime;

constexpr int64_t kTile = 256;  // multiprocessors take output tiles of this size in turn

struct Layout {
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t count = 1;
  int64_t batch_stride = 0;

  int64_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
  int64_t index(int batch, int64_t row, int64_t column) const {
    return batch * batch_stride + column * leading + row;
  }
  double read(const void* data, int64_t at) const {
    return type == CUDA_R_32F ? static_cast<const float*>(data)[at]
                              : grappe::bf16_to_float(static_cast<const uint16_t*>(data)[at]);
  }
  void write(void* data, int64_t at, float value) const {
    if (type == CUDA_R_32F) {
      static_cast<float*>(data)[at] = value;
    } else {
      static_cast<uint16_t*>(data)[at] = grappe::float_to_bf16(value);
    }
  }
  bool allows(const void* data, uint32_t alignment) const {
    return reinterpret_cast<uintptr_t>(data) % alignment == 0 &&
           batch_stride * element_bytes() % alignment == 0 &&
           is_device_memory(data, (index(count - 1, rows - 1, columns - 1) + 1) * element_bytes());
  }
};

struct Operation {
  int32_t transposes_a = CUBLAS_OP_N;
  int32_t transposes_b = CUBLAS_OP_N;
};

// An algorithm remembers the preference that it was found under.
struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
};
static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulAlgo_t));

template <class T>
T& as(void* handle) {
  return *static_cast<T*>(handle);
}

template <class Handle, class T>
cublasStatus_t create(Handle* handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t destroy(void* handle) {
  delete &as<T>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t assign(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct Problem {
  Operation operation;
  Layout a;
  Layout b;
  Layout d;

  int64_t depth() const { return operation.transposes_a == CUBLAS_OP_T ? a.rows : a.columns; }
  bool is_consistent() const {
    const bool tb = operation.transposes_b == CUBLAS_OP_T;
    return (operation.transposes_a == CUBLAS_OP_T ? a.columns : a.rows) == d.rows &&
           (tb ? b.rows : b.columns) == d.columns && (tb ? b.columns : b.rows) == depth() &&
           a.count == d.count && b.count == d.count && a.type == b.type &&
           (a.type == CUDA_R_16BF || d.type == CUDA_R_32F);
  }
  // Returns `count` rows or columns of the operand, each contiguous along the inner dimension.
  std::vector<double> terms(const Layout& x, const void* data, int batch, int64_t count,
                            bool runs_down_columns) const {
    std::vector<double> all(count * depth());
    for (int64_t line = 0; line < count; ++line) {
      for (int64_t k = 0; k < depth(); ++k) {
        all[line * depth() + k] =
            x.read(data, runs_down_columns ? x.index(batch, k, line) : x.index(batch, line, k));
      }
    }
    return all;
  }
  bool is_on_last_multiprocessor(int64_t i, int64_t j) const {
    const int count = runtime().settings.multiprocessors;
    return (j / kTile * ((d.rows + kTile - 1) / kTile) + i / kTile) % count == count - 1;
  }
  void multiply(const void* a_data, const void* b_data, void* d_data, int batch, float scale,
                float keep) const {
    const auto left = terms(a, a_data, batch, d.rows, operation.transposes_a == CUBLAS_OP_T);
    const auto right = terms(b, b_data, batch, d.columns, operation.transposes_b != CUBLAS_OP_T);
    const int64_t summed = depth() - (runtime().has_fault("matmul") && depth() > 200 ? 1 : 0);
    const bool has_bad_multiprocessor = runtime().has_fault("multiprocessor");
    for (int64_t j = 0; j < d.columns; ++j) {
      for (int64_t i = 0; i < d.rows; ++i) {
        const double* row = &left[i * depth()];
        double sum = std::transform_reduce(row, row + summed, &right[j * depth()], 0.0);
        if (has_bad_multiprocessor && is_on_last_multiprocessor(i, j)) sum = -sum;
        const int64_t at = d.index(batch, i, j);
        const double kept = keep == 0 ? 0 : keep * d.read(d_data, at);
        d.write(d_data, at, static_cast<float>(scale * sum + kept));
      }
    }
  }
};

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "a rule is broken"; }
size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  if (std::cmp_less(leading, rows)) return CUBLAS_STATUS_INVALID_VALUE;
  return create(layout,
                Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
    return assign(as<Layout>(layout).count, value, bytes);
  if (attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
    return assign(as<Layout>(layout).batch_stride, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F ? create(operation, Operation())
                                                              : CUBLAS_STATUS_NOT_SUPPORTED;
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA)
    return assign(as<Operation>(operation).transposes_a, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB)
    return assign(as<Operation>(operation).transposes_b, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference());
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  auto& preference = as<Preference>(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return assign(preference.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return assign(preference.reductions, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
      return assign(preference.alignments[0], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
      return assign(preference.alignments[1], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
      return assign(preference.alignments[2], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return assign(preference.alignments[3], value, bytes);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int /*wanted*/, cublasLtMatmulHeuristicResult_t* results,
    int* count) {
  const auto lock = grappe::emulator::lock_gpu();
  ++runtime().algorithm_searches;
  if (!Problem{as<Operation>(operation), as<Layout>(a), as<Layout>(b), as<Layout>(d)}
           .is_consistent())
    return CUBLAS_STATUS_INVALID_VALUE;
  // Any other reduction may round partial sums to the output's type.
  if ((as<Preference>(preference).reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  *results = {};
  std::memcpy(&results->algo, preference, sizeof(Preference));
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Problem p{as<Operation>(operation), as<Layout>(a_layout), as<Layout>(b_layout),
                  as<Layout>(d_layout)};
  Preference chosen;
  std::memcpy(static_cast<void*>(&chosen), algorithm, sizeof chosen);
  if (!p.is_consistent() || c != d || c_layout != d_layout ||
      !p.a.allows(a, chosen.alignments[0]) || !p.b.allows(b, chosen.alignments[1]) ||
      !p.d.allows(c, chosen.alignments[2]) || !p.d.allows(d, chosen.alignments[3]) ||
      workspace_bytes < chosen.workspace_bytes ||
      reinterpret_cast<uintptr_t>(workspace) % 256 != 0 ||
      !is_device_memory(workspace, workspace_bytes)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const float scale = *static_cast<const float*>(alpha);
  const float keep = *static_cast<const float*>(beta);
  const cudaError_t result = grappe::emulator::enqueue(stream, [=] {
    for (int batch = 0; batch < p.d.count; ++batch) p.multiply(a, b, d, batch, scale, keep);
  });
  return result == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
