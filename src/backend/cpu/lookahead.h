// Prefetches a block into the L2 cache, one line at a time, from inside a compute loop.
#pragma once

#include "backend/cpu/block.h"

namespace grappe::cpu {

class Lookahead {
 public:
  Lookahead() = default;
  explicit Lookahead(const Block& block)
      : line_(block.data),
        row_end_(block.data + block.columns * size_of(block.type)),
        row_bytes_(row_end_ - line_),
        stride_(block.stride * size_of(block.type)),
        rows_(block.columns > 0 ? block.rows : 0) {}

  bool is_done() const { return rows_ == 0; }

  void fetch_line() {
    if (is_done()) return;
    __builtin_prefetch(line_, 0, 2);
    line_ += 64 - reinterpret_cast<uintptr_t>(line_) % 64;
    if (line_ < row_end_) return;
    row_end_ += stride_;
    line_ = row_end_ - row_bytes_;
    --rows_;
  }

 private:
  const std::byte* line_ = nullptr;
  const std::byte* row_end_ = nullptr;
  int64_t row_bytes_ = 0;
  int64_t stride_ = 0;
  int64_t rows_ = 0;
};

}  // namespace grappe::cpu
