// Ranges are sorted and merged on construction, so that queries can use binary search.

#include "data/range_set.h"

#include <algorithm>

namespace grappe {

RangeSet::RangeSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::begin);
  for (const Range range : ranges) {
    if (range.empty()) continue;
    if (!ranges_.empty() && range.begin <= ranges_.back().end) {
      ranges_.back().end = std::max(ranges_.back().end, range.end);
    } else {
      ranges_.push_back(range);
    }
  }
  for (const Range range : ranges_) ends_.push_back(size() + range.size());
}

bool RangeSet::overlaps(Range range) const {
  const auto first = std::ranges::upper_bound(ranges_, range.begin, {}, &Range::end);
  return first != ranges_.end() && first->begin < range.end;
}

RangeSet RangeSet::complement(int64_t end) const {
  std::vector<Range> gaps;
  int64_t begin = 0;
  for (const Range range : ranges_) {
    gaps.push_back({begin, range.begin});
    begin = range.end;
  }
  gaps.push_back({begin, end});
  return RangeSet(std::move(gaps));
}

std::vector<Range> RangeSet::within(Range range) const {
  std::vector<Range> parts;
  for (auto own = std::ranges::upper_bound(ranges_, range.begin, {}, &Range::end);
       own != ranges_.end() && own->begin < range.end; ++own) {
    parts.push_back(own->intersect(range));
  }
  return parts;
}

std::vector<Range> RangeSet::locate(Range offsets) const {
  std::vector<Range> parts;
  for (auto i = std::ranges::upper_bound(ends_, offsets.begin) - ends_.begin(); !offsets.empty();
       ++i) {
    parts.push_back(ranges_.at(i).intersect(offsets.shifted(ranges_.at(i).end - ends_[i])));
    offsets.begin += parts.back().size();
  }
  return parts;
}

}  // namespace grappe
