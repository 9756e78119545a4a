// The tokens that a run has trained on in its current epoch, carried over to a branch whose samples
// are cut or joined otherwise.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "data/sampler.h"

namespace grappe {

class SeenTokens {
 public:
  // `drawn` counts the samples that the source has given, in which time it has finished `epochs`.
  // `before` is what its start's `rest` leaves out, for each part.
  void add(const Dataset::Source& data, const std::function<Sampler::Pick(int64_t)>& draw,
           const SourceStart& start, int64_t drawn, int64_t epochs,
           std::span<const RangeSet> before);

  // The fewest epochs that any of its files has finished.
  int64_t epochs_of(const Dataset::Source& source) const;

  // For each of the source's parts. A file is known by its ids, whatever its name.
  std::vector<RangeSet> places_in(const Dataset::Source& source) const;

 private:
  struct SeenOfFile {
    int64_t epochs = 0;
    std::vector<Range> ranges{};  // from the file's first id
  };

  std::map<uint64_t, SeenOfFile> by_file_;
};

// As 64-bit integers: the part, the begin and the end of each range.
std::string encode_places(std::span<const RangeSet> places);
std::vector<RangeSet> decode_places(std::string_view bytes, size_t parts);

}  // namespace grappe
