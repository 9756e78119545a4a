// Draws by a binary search in the cumulative weights, with a random number keyed by the position.
#include "infer/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/random.h"

namespace grappe {
namespace {

// All tokens that lie this far below the best have a probability of under 1e-7 together.
constexpr float kNegligible = 30;

float largest_of(std::span<const float> logits) {
  float largest = -INFINITY;
  float zero = 0;  // NaN if any logit is not finite
#pragma omp simd reduction(max : largest) reduction(+ : zero)
  for (size_t i = 0; i < logits.size(); ++i) {  // NOLINT(*-loop-convert): OpenMP needs an index
    const float logit = logits[i];
    largest = logit > largest ? logit : largest;
    zero += logit * 0;
  }
  if (zero != 0) reject("the model's output is not finite: its weights are damaged");
  return largest;
}

void keep_likeliest(std::vector<int32_t>& ids, int64_t count, std::span<const float> logits) {
  const auto is_likelier = [&](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
  count = std::min(count, std::ssize(ids));
  std::ranges::partial_sort(ids, ids.begin() + count, is_likelier);
  ids.resize(count);
}

void apply_penalties(std::span<float> logits, const Sampling& sampling,
                     std::span<const int32_t> generated) {
  for (const auto& [id, bias] : sampling.logit_bias) logits[id] += static_cast<float>(bias);
  if (sampling.presence_penalty == 0 && sampling.frequency_penalty == 0) return;
  std::map<int32_t, int> counts;
  for (const int32_t id : generated) ++counts[id];
  for (const auto& [id, count] : counts)
    logits[id] -=
        static_cast<float>(sampling.presence_penalty + count * sampling.frequency_penalty);
}

}  // namespace

int32_t sample_token(std::span<float> logits, const Sampling& sampling,
                     std::span<const int32_t> generated, int64_t position) {
  apply_penalties(logits, sampling, generated);
  const float best = largest_of(logits);
  if (sampling.temperature == 0)
    return static_cast<int32_t>(std::ranges::find(logits, best) - logits.begin());

  const auto weight_of = [&](int32_t id) -> double {
    return std::exp(static_cast<float>((logits[id] - best) / sampling.temperature));
  };
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if (best - logits[id] <= kNegligible * sampling.temperature) ids.push_back(id);
  }
  if (sampling.top_k > 0) keep_likeliest(ids, sampling.top_k, logits);
  double wanted = INFINITY;
  if (sampling.top_p < 1) {
    double total = 0;
    for (const int32_t id : ids) total += weight_of(id);
    wanted = sampling.top_p * total;
    // Those below this weight cannot be needed, and sorting them would take long.
    const double least = (total - wanted) / static_cast<double>(ids.size());
    const double least_logit = best + sampling.temperature * std::log(std::min(least, 1.0));
    std::erase_if(ids, [&](int32_t id) { return logits[id] < least_logit; });
    keep_likeliest(ids, std::ssize(ids), logits);
  }
  std::vector<double> cumulative = {weight_of(ids[0])};
  while (cumulative.size() < ids.size() && cumulative.back() < wanted)
    cumulative.push_back(cumulative.back() + weight_of(ids[cumulative.size()]));
  const double draw = RandomStream(sampling.seed, "generate").uniform(position) * cumulative.back();
  return ids[std::upper_bound(cumulative.begin(), cumulative.end() - 1, draw) - cumulative.begin()];
}

LogProbabilities::LogProbabilities(std::span<const float> logits)
    : logits_(logits.begin(), logits.end()) {
  const float best = largest_of(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - best);
  log_total_ = best + std::log(total);
}

std::vector<std::pair<int32_t, double>> LogProbabilities::top(int count) const {
  if (count == 0) return {};
  std::vector<int32_t> ids(logits_.size());
  std::iota(ids.begin(), ids.end(), 0);
  keep_likeliest(ids, count, logits_);
  std::vector<std::pair<int32_t, double>> likeliest;
  likeliest.reserve(ids.size());
  for (const int32_t id : ids) likeliest.emplace_back(id, of(id));
  return likeliest;
}

}  // namespace grappe
