// Batched matmuls on the GPU, through cuBLASLt.
#pragma once

#include <memory>

#include "backend/cuda/kernels.h"

namespace grappe::cuda {

// Row-major matrices of one shape, a fixed distance apart. Shape and strides are as stored.
struct MatrixBatch {
  std::byte* data;
  DType type;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t batch_stride = 0;
  bool is_transposed = false;

  MatrixBatch transposed() const {
    return {.data = data,
            .type = type,
            .rows = rows,
            .columns = columns,
            .row_stride = row_stride,
            .batch_stride = batch_stride,
            .is_transposed = !is_transposed};
  }
};

// c = a b, or c += a b, with sums in fp32.
struct BatchedMatmul {
  MatrixBatch a;
  MatrixBatch b;
  MatrixBatch c;
  int count = 1;
  bool accumulate = false;
};

// cuBLASLt, for one stream. An algorithm is chosen once for each shape and alignment.
class CublasMatmul {
 public:
  CublasMatmul();
  CublasMatmul(const CublasMatmul&) = delete;
  CublasMatmul& operator=(const CublasMatmul&) = delete;
  ~CublasMatmul();

  void multiply(const BatchedMatmul& matmul, const Queue& queue);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Kernel matmul;

}  // namespace grappe::cuda
