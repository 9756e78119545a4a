// Defines the interface of an indexed set of fixed-length samples, and ways to cut, filter, join
// and split such sets.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "data/range_set.h"
#include "data/token_stream.h"

namespace grappe {

// One sequence of a batch. The caller fills it with padding first: token 0 at position 0, with no
// target.
struct Sequence {
  std::span<int32_t> tokens;
  std::span<int32_t> targets;
  std::span<int32_t> positions;
};

// A range of tokens that a sample was made from.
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

// Concatenates the stream's tokens at `positions` and cuts them into samples of `seq_len`. With
// delimiters, document masking applies: positions restart and no target crosses a boundary.
SharedSamples windows_of(std::shared_ptr<const TokenStream> stream, RangeSet positions,
                         int64_t seq_len, std::optional<Delimiters> delimiters);

// Keeps the samples that use none of these positions of their stream.
SharedSamples samples_outside(SharedSamples all, const RangeSet& positions);

SharedSamples joined(std::vector<SharedSamples> parts);

struct HeldOutSplit {
  SharedSamples rest;
  SharedSamples held_out;
};
// Holds out `count` samples, evenly spaced.
HeldOutSplit hold_out(const SharedSamples& all, int64_t count);

}  // namespace grappe
