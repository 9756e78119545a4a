// Picks the next token from the logits, greedily or by temperature, top-k and top-p sampling.
#pragma once

#include <cstdint>
#include <span>

namespace grappe {

struct Sampling {
  double temperature = 0;  // 0: always the likeliest token
  int64_t top_k = 0;       // 0: no limit
  double top_p = 1;
  uint64_t seed = 0;
};

// Depends only on its arguments, so all ranks pick the same token. Temperature applies first, then
// top_k, then top_p.
int32_t sample_token(std::span<const float> logits, const Sampling& sampling, int64_t position);

}  // namespace grappe
