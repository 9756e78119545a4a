// Prefetches blocks of memory into the L2 cache, a little at a time, from inside a compute loop.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/block.h"

namespace grappe::cpu {

class Lookahead {
 public:
  // How fast multiply_tiles fetches: for each word of a block's sums.
  static constexpr int64_t kBytesPerWord = 16;

  void clear() {
    current_ = {};
    fetched_ = 0;
    added_ = 0;
    begun_ = 0;
    fetches_ = 0;
  }

  // Blocks are fetched in the order of these calls. Those that find no room are left out.
  void add(const Block& block) {
    if (block.rows <= 0 || block.columns <= 0 || added_ == queue_.size()) return;
    const Rows rows{.first = block.data,
                    .bytes = block.columns * size_of(block.type),
                    .stride = block.stride * size_of(block.type),
                    .count = block.rows};
    fetches_ += rows.count * ceil_div(rows.bytes, 2 * kLineBytes);
    (is_done() ? current_ : queue_[added_++]) = rows;
  }

  bool is_done() const { return current_.count == 0; }

  // The calls of fetch_lines() that the blocks added since clear() take.
  int64_t fetches_needed() const { return fetches_; }

  void fetch_lines() {
    if (is_done()) return;
    __builtin_prefetch(current_.first + fetched_, 0, 2);
    __builtin_prefetch(current_.first + fetched_ + kLineBytes, 0, 2);
    fetched_ += 2 * kLineBytes;
    if (fetched_ < current_.bytes) return;
    fetched_ = 0;
    current_.first += current_.stride;
    if (--current_.count == 0 && begun_ < added_) current_ = queue_[begun_++];
  }

 private:
  static constexpr int64_t kLineBytes = 64;

  struct Rows {
    const std::byte* first;
    int64_t bytes;
    int64_t stride;
    int64_t count;
  };

  Rows current_{};
  int64_t fetched_ = 0;  // of its first row
  std::array<Rows, 14> queue_{};
  size_t added_ = 0;
  size_t begun_ = 0;
  int64_t fetches_ = 0;
};

}  // namespace grappe::cpu
