// Packs the preference pairs of one step into sequences. A step has a fixed number of pairs, so the
// number of its sequences varies.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "data/sampler.h"

namespace grappe {

// Its chosen record and then its rejected one, each with the prompt.
class PreferencePair {
 public:
  explicit PreferencePair(const Sampler::Pick& pick);

  int64_t chosen_length() const { return chosen_length_; }
  int64_t length() const { return length_; }
  void read(const Sequence& out) const { pick_.among->read(pick_.sample, out); }
  // Of its tokens and targets.
  uint64_t hash() const;

 private:
  Sampler::Pick pick_;
  int64_t chosen_length_ = 0;
  int64_t length_ = 0;
};

std::vector<PreferencePair> pairs_at(const Sampler& sampler, Range positions);

// Gives the reference model's margin for a pair.
using MarginOf = std::function<float(const PreferencePair&)>;

class PackedPairs {
 public:
  struct Place {
    PreferencePair pair;
    int64_t first_token;  // counted over all sequences
  };

  // The result depends on the pairs and their order alone. A pair is never split, and each must fit
  // in `seq_len`.
  PackedPairs(const std::vector<PreferencePair>& pairs, int64_t seq_len);

  int64_t sequences() const { return sequences_; }
  std::span<const Place> places_in(Range sequences) const;
  // As Sampler::fill. Those of `sequences` that do not exist are padding.
  void fill(Range sequences, int64_t padded_count, const MarginOf& reference, Batch& batch) const;

 private:
  int64_t seq_len_;
  int64_t sequences_ = 0;
  std::vector<Place> places_;  // in order
};

}  // namespace grappe
