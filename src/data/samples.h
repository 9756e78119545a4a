#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "data/range_set.h"
#include "data/token_stream.h"

namespace grappe {

// One sequence of a batch. It comes filled with padding: token 0 at position 0, with no target.
struct Sequence {
  std::span<int32_t> tokens;
  std::span<int32_t> targets;
  std::span<int32_t> positions;
};

// Tokens that a sample was made of.
struct Extent {
  const TokenStream* stream;
  Range range;
};

class Samples : public Interface<Samples> {
 public:
  virtual int64_t size() const = 0;
  virtual void read(int64_t index, const Sequence& out) const = 0;
  virtual std::vector<Extent> extents(int64_t index) const = 0;
};
using SharedSamples = std::shared_ptr<const Samples>;

// Those places of the stream, end to end, cut into lengths. With delimiters, documents are
// isolated.
SharedSamples windows_of(std::shared_ptr<const TokenStream> stream, RangeSet places,
                         int64_t seq_len, std::optional<Delimiters> delimiters);

// Those that have none of these places of their stream.
SharedSamples samples_outside(SharedSamples all, const RangeSet& places);

SharedSamples joined(std::vector<SharedSamples> parts);

struct HeldOutSplit {
  SharedSamples rest;
  SharedSamples held_out;
};
// Holds out `count` samples, evenly spaced.
HeldOutSplit hold_out(const SharedSamples& all, int64_t count);

}  // namespace grappe
