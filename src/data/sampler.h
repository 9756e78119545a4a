// Orders a dataset's samples, by mixing its sources and shuffling each epoch, and fills batches
// from that order.
#pragma once

#include <optional>
#include <vector>

#include "base/random.h"
#include "base/range.h"
#include "data/dataset.h"

namespace grappe {

// Sequences laid end to end.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;
  std::vector<int32_t> positions{};  // within each token's document
  // These two are only for preference pairs.
  std::vector<int32_t> sides{};
  std::vector<float> reference_margins{};
  std::vector<int32_t> slots{};  // only for decoding

  // Returns a column by its name in base/token.h, under which a graph asks for its inputs.
  std::span<const std::byte> column(std::string_view name) const;
  int64_t target_count() const;
  int64_t pair_count() const;
  // The column kBalanceColumn. A sequence's targets, or its pairs, are divided among the tokens on
  // which any target depends.
  std::vector<float> balance_shares(int64_t seq_len, bool masks_documents) const;
  void append(const Batch& more);
};

// Interleaves the sources of a mixture in proportion to their weights, in a round that repeats.
class MixtureSchedule {
 public:
  struct Turn {
    size_t source;
    int64_t earlier;  // how many turns that source has had before this one
  };

  explicit MixtureSchedule(std::span<const double> weights);

  Turn at(int64_t position) const;
  // How many turns `source` has before `position`.
  int64_t before(int64_t position, size_t source) const;

 private:
  std::vector<Turn> round_;
  std::vector<int64_t> counts_;  // each source's turns in one round
};

// Where a source resumes in a run that was branched from another.
struct SourceStart {
  int64_t shuffle = 0;   // which of the seed's random streams orders it
  int64_t drawn = 0;     // samples already drawn before the order's first position
  SharedSamples rest{};  // if set, its first epoch has only these
};

// An endless order of a dataset's samples. The sample at each position depends only on the seed and
// that position. Each epoch of each source is a permutation of its own.
class Sampler {
 public:
  struct Pick {
    size_t source;
    int64_t sample;
    const Samples* among = nullptr;  // the set that `sample` indexes
  };

  // Without a seed, each source's samples come in their order.
  Sampler(const Dataset& dataset, std::optional<uint64_t> seed,
          std::vector<SourceStart> starts = {});

  Pick pick(int64_t position) const;
  // The sample that the source gives after `drawn` earlier ones.
  Pick draw(size_t source, int64_t drawn) const;

  // Fills the batch with the samples at `positions`, and pads it to `sequences` with sequences that
  // have no targets.
  void fill(Range positions, int64_t sequences, Batch& batch) const;

 private:
  const Dataset& dataset_;
  std::vector<SourceStart> starts_;
  std::vector<RandomStream> shuffles_;
  MixtureSchedule schedule_;
};

}  // namespace grappe
