#pragma once

#include <vector>

#include "base/range.h"

namespace grappe {

// Places in a stream of tokens, as ranges that are in order and do not touch.
class RangeSet {
 public:
  RangeSet() = default;
  explicit RangeSet(std::vector<Range> ranges);  // in any order

  const std::vector<Range>& ranges() const { return ranges_; }
  int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  bool overlaps(Range range) const;
  RangeSet complement(int64_t end) const;

  // Its parts that lie in the range.
  std::vector<Range> within(Range range) const;
  // With its ranges laid end to end, those that make up this stretch of them.
  std::vector<Range> locate(Range stretch) const;

 private:
  std::vector<Range> ranges_;
  std::vector<int64_t> ends_;  // of each range, when they are laid end to end
};

}  // namespace grappe
