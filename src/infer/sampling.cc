// Draws by a binary search in the cumulative weights, with a random number keyed by the position.
#include "infer/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/random.h"

namespace grappe {

int32_t sample_token(std::span<const float> logits, const Sampling& sampling, int64_t position) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    reject("the model's output is not finite: its weights are damaged");
  }
  const auto best = std::ranges::max_element(logits);
  if (sampling.temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (sampling.top_k > 0 || sampling.top_p < 1) {
    const int64_t kept =
        sampling.top_k > 0 ? std::min(sampling.top_k, std::ssize(ids)) : std::ssize(ids);
    std::ranges::partial_sort(ids, ids.begin() + kept, {},
                              [&](int32_t id) { return std::pair(-logits[id], id); });
    ids.resize(kept);
  }
  std::vector<double> cumulative(ids.size());  // unnormalised probabilities
  double total = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    total += std::exp((logits[ids[i]] - *best) / sampling.temperature);
    cumulative[i] = total;
  }
  const auto last = std::ranges::lower_bound(cumulative, sampling.top_p * total);
  const double draw = RandomStream(sampling.seed, "generate").uniform(position) * *last;
  return ids[std::upper_bound(cumulative.begin(), last, draw) - cumulative.begin()];
}

}  // namespace grappe
