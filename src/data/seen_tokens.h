// Tracks the tokens that a run has trained on in its current epoch, so that a branch of the run can
// skip them even if it cuts or joins its samples differently.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "data/sampler.h"

namespace grappe {

class SeenTokenRanges {
 public:
  // `drawn` is the number of samples drawn from the source, and `epochs` the number of epochs that
  // it has finished. `before` holds, for each part, the positions that `start.rest` leaves out.
  void add(const Dataset::Source& data, const std::function<Sampler::Pick(int64_t)>& draw,
           const SourceStart& start, int64_t drawn, int64_t epochs,
           std::span<const RangeSet> before);

  // The fewest epochs that any of its files has finished.
  int64_t epochs_of(const Dataset::Source& source) const;

  // Returns the seen positions in each of the source's parts. A file is identified by its ids, not
  // by its name.
  std::vector<RangeSet> positions_in(const Dataset::Source& source) const;

 private:
  struct SeenOfFile {
    int64_t epochs = 0;
    std::vector<Range> ranges{};  // relative to the file's first id
  };

  std::map<uint64_t, SeenOfFile> by_file_;
};

// Serializes each range as three 64-bit integers: its part, its begin and its end.
std::string encode_positions(std::span<const RangeSet> positions);
std::vector<RangeSet> decode_positions(std::string_view bytes, size_t parts);

}  // namespace grappe
