// Integer rounding, index ranges, and the rectangles that describe shards of a matrix.
#pragma once

#include <algorithm>
#include <cstdint>

namespace grappe {

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The half-open interval [begin, end).
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(int64_t index) const { return begin <= index && index < end; }
  constexpr Range shifted(int64_t by) const { return {begin + by, end + by}; }
  constexpr Range scaled(int64_t by) const { return {begin * by, end * by}; }
  constexpr Range intersect(Range other) const {
    const int64_t first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }
  // The smallest range that contains both.
  constexpr Range hull(Range other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
  bool operator==(const Range&) const = default;
};

// Splits [0, total) into `parts` ranges and returns number `index`. If the split is uneven, the
// first ranges have one more element.
constexpr Range split_evenly(int64_t total, int64_t parts, int64_t index) {
  const int64_t base = total / parts;
  const int64_t extra = total % parts;
  const int64_t begin = index * base + std::min(index, extra);
  return {begin, begin + base + (index < extra ? 1 : 0)};
}

// A rectangle of a row-major matrix.
struct Box {
  Range rows;
  Range columns;

  constexpr int64_t size() const { return rows.size() * columns.size(); }
  constexpr Box intersect(const Box& other) const {
    return {rows.intersect(other.rows), columns.intersect(other.columns)};
  }
  bool operator==(const Box&) const = default;
};

}  // namespace grappe
