// Holds a set of positions in a token stream as a list of ranges.
#pragma once

#include <vector>

#include "base/range.h"

namespace grappe {

// The ranges are sorted, and neither overlap nor touch.
class RangeSet {
 public:
  RangeSet() = default;
  explicit RangeSet(std::vector<Range> ranges);  // in any order

  const std::vector<Range>& ranges() const { return ranges_; }
  int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  bool overlaps(Range range) const;
  RangeSet complement(int64_t end) const;

  // Returns the parts of the set that lie in `range`.
  std::vector<Range> within(Range range) const;
  // Maps `offsets`, which count through the set's ranges laid end to end, to ranges of the stream.
  std::vector<Range> locate(Range offsets) const;

 private:
  std::vector<Range> ranges_;
  std::vector<int64_t> ends_;  // cumulative sizes of the ranges
};

}  // namespace grappe
