// Picks the next token from the logits, greedily or by temperature, top-k and top-p sampling, and
// gives tokens' log-probabilities.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

namespace grappe {

struct Sampling {
  double temperature = 0;  // 0: always the likeliest token
  int64_t top_k = 0;       // 0: no limit
  double top_p = 1;
  uint64_t seed = 0;
  // These three are as in OpenAI's API.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::map<int32_t, double> logit_bias{};
};

// Depends only on its arguments. The bias and the penalties for `generated` change the logits
// first. Then temperature applies, then top_k, then top_p.
int32_t sample_token(std::span<float> logits, const Sampling& sampling,
                     std::span<const int32_t> generated, int64_t position);

// The model's own distribution, before anything in Sampling.
class LogProbabilities {
 public:
  explicit LogProbabilities(std::span<const float> logits);

  double of(int32_t id) const { return logits_[id] - log_total_; }
  // The likeliest first.
  std::vector<std::pair<int32_t, double>> top(int count) const;

 private:
  std::vector<float> logits_;
  double log_total_;
};

}  // namespace grappe
