// The tokens that a matmul of the head may not skip.
#pragma once

#include <cstdint>

#include "backend/matmul_operands.h"
#include "base/range.h"
#include "ir/step_values.h"

namespace grappe::cpu {

// Numbers the tokens that have a target, or all of them if there are no targets.
class NeededTokens {
 public:
  explicit NeededTokens(int64_t count) : count_(count) {}
  // `indices` has room for each token.
  NeededTokens(const MatmulOperands& matmul, int32_t* indices) : count_(matmul.a.rows) {
    if (matmul.targets == nullptr) return;
    indices_ = indices;
    count_ = 0;
    for (int32_t token = 0; token < matmul.a.rows; ++token) {
      if (matmul.targets[token] != kNoTarget) indices[count_++] = token;
    }
  }

  Range all() const { return {0, count_}; }
  // The token's row in its matrices.
  int64_t index(int64_t number) const { return indices_ == nullptr ? number : indices_[number]; }
  // The rows that these tokens span.
  Range span(Range numbers) const {
    return numbers.empty() ? Range{} : Range{index(numbers.begin), index(numbers.end - 1) + 1};
  }

 private:
  const int32_t* indices_ = nullptr;
  int64_t count_;
};

}  // namespace grappe::cpu
