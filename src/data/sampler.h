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

  // By the names in base/token.h, under which a graph asks for its inputs.
  std::span<const std::byte> column(std::string_view name) const;
  int64_t target_count() const;
  void append(const Batch& more);
};

// The sources of a mixture take turns in a round that repeats.
class Turns {
 public:
  struct Turn {
    size_t source;
    int64_t earlier;  // turns of that source
  };

  explicit Turns(std::span<const double> weights);

  Turn at(int64_t place) const;
  int64_t before(int64_t place, size_t source) const;

 private:
  std::vector<Turn> round_;
  std::vector<int64_t> counts_;  // in a round, by source
};

// Where a source of a branch goes on.
struct SourceStart {
  int64_t shuffle = 0;   // which of the seed's random streams orders it
  int64_t drawn = 0;     // samples before the order's first place
  SharedSamples rest{};  // if set, its first epoch has only these
};

// An endless order of a dataset's samples. The sample at each place is a function of the seed and
// that place alone: each epoch of each source is a permutation of its own.
class Sampler {
 public:
  struct Pick {
    size_t source;
    int64_t sample;
    const Samples* among = nullptr;
  };

  // Without a seed, each source's samples come in their order.
  Sampler(const Dataset& dataset, std::optional<uint64_t> seed,
          std::vector<SourceStart> starts = {});

  Pick pick(int64_t place) const;
  // The source's sample after it has given `drawn`.
  Pick draw(size_t source, int64_t drawn) const;

  // The samples at `places`, then sequences without targets until there are `sequences`.
  void fill(Range places, int64_t sequences, Batch& batch) const;

 private:
  const Dataset& dataset_;
  std::vector<SourceStart> starts_;
  std::vector<RandomStream> shuffles_;
  Turns turns_;
};

}  // namespace grappe
