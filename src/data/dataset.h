// Cuts tokenized data into fixed-length samples, grouped by source, and holds some out for
// evaluation.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/token.h"
#include "data/samples.h"
#include "data/tokenized.h"

namespace grappe {

// Each record of a pair may take data.seq_len, and a sequence holds whole pairs.
constexpr int64_t sequence_length_for(int64_t seq_len, bool has_pairs) {
  return has_pairs ? 2 * seq_len : seq_len;
}

// The samples of data.train or data.eval.
struct Dataset {
  struct Part {
    TokenizedPart tokens;
    RangeSet held_out{};  // the positions of held-out documents
    SharedSamples samples{};
  };

  // An entry of a mixture, a named evaluation set, or all the data that is neither.
  struct Source {
    SharedSamples samples;
    double weight = 1;
    std::string name{};
    DataFingerprint id{};  // of its own tokens
    std::vector<Part> parts{};
  };

  std::vector<Source> sources;
  int64_t seq_len = 0;
  int64_t tokens = 0;
  uint64_t fingerprint = 0;
  bool has_pairs = false;         // each sample is a preference pair: see packed_pairs.h
  int64_t tokens_per_sample = 0;  // of pairs, the mean
  int concurrency = 1;            // how many samples should be read at once

  // Of a batch's sequences.
  int64_t sequence_length() const { return sequence_length_for(seq_len, has_pairs); }
  int64_t samples() const;
  std::vector<double> weights() const;
  std::vector<TokenizedPart> tokenized() const;
  DataFingerprint id() const;
  // `key` names the data in the error.
  void require_samples(std::string_view key) const;
};

struct SplitDataset {
  Dataset rest;
  Dataset held_out;  // has no sources if the fraction is 0
};

// Holds out the fraction `held_out` of each part, and reports on standard error how records were
// packed.
SplitDataset cut_into_samples(std::span<const TokenizedPart> parts, const DataSection& data,
                              double held_out, std::string_view key);

// Returns the source's samples that use none of `positions`, which has a set for each of its parts.
// Records are packed anew.
SharedSamples samples_without(const Dataset::Source& source, std::span<const RangeSet> positions,
                              const DataSection& data);

}  // namespace grappe
