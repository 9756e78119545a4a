// All that DPO needs of its reference model: one margin for each pair. They are computed before
// training, with the reference's weights in the place of the trained ones, so no second model is
// held.
#pragma once

#include <cstdint>
#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "checkpoint/run_spec.h"
#include "data/packed_pairs.h"
#include "io/location.h"
#include "runtime/worker.h"

namespace grappe {

// All workers make the same calls, and so hold the same margins.
class ReferenceMargins {
 public:
  // Starts from those in `file`, if they are of this model. Only rank 0 reads it.
  ReferenceMargins(Worker& worker, const ModelSpec& reference, Location file);

  // NaN for a pair whose margin has not been computed.
  float of(const PreferencePair& pair) const;

  // Those that are still unknown are packed together, as a step packs its pairs. So the margins do
  // not depend on the number of workers, and in the first step they cancel exactly.
  void request(std::vector<PreferencePair> pairs, int64_t seq_len);
  void request_held_out(const Dataset& data, int64_t samples);
  bool has_requests() const { return !requests_.empty(); }

  // The worker must hold the reference's weights. Returns false if it was asked to stop. With
  // `saves`, the file is written now and then, so that a failure loses little.
  bool compute(const std::function<bool()>& stop_requested, bool saves);

  // Whether the file says that all requests of that name were met, which spares making them again.
  bool covers(const std::string& name) const;
  void save_as_covering(const std::string& name);

 private:
  // One micro-batch of a request.
  struct Part {
    const PackedPairs* pairs;
    Range sequences;
  };

  std::vector<float> margins_of(std::span<const Part> round);
  void save() const;

  Worker& worker_;
  uint64_t model_key_;
  Location file_;
  std::unordered_map<uint64_t, float> margins_;  // by the pair's hash
  std::unordered_set<uint64_t> requested_;
  std::vector<PackedPairs> requests_;
};

}  // namespace grappe
