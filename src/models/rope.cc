// Every scaling method but LongRoPE blends the original frequency of a pair with that frequency
// over `factor`.
#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace grappe {
namespace {

// The weight of the unscaled frequency in a pair's blend, from 0 to 1.
float unscaled_weight(const RopeConfig& rope, int head_size, int pair, float frequency) {
  switch (rope.scaling) {
    case RopeConfig::Scaling::none:
    case RopeConfig::Scaling::longrope: return 1;
    case RopeConfig::Scaling::linear: return 0;
    case RopeConfig::Scaling::llama3: {
      const double turns = rope.original_positions * frequency / (2 * std::numbers::pi);
      const double weight = (turns - rope.slow_turns) / (rope.fast_turns - rope.slow_turns);
      return static_cast<float>(std::clamp(weight, 0.0, 1.0));
    }
    case RopeConfig::Scaling::yarn: break;
  }
  const auto pair_with_turns = [&](double turns) {
    return head_size * std::log(rope.original_positions / (2 * std::numbers::pi * turns)) /
           (2 * std::log(rope.theta));
  };
  double first = pair_with_turns(rope.fast_turns);
  double last = pair_with_turns(rope.slow_turns);
  first = std::max(rope.whole_pairs ? std::floor(first) : first, 0.0);
  last = std::min(rope.whole_pairs ? std::ceil(last) : last, head_size - 1.0);
  const double width = last == first ? 1e-3 : last - first;
  return static_cast<float>(1 - std::clamp((pair - first) / width, 0.0, 1.0));
}

float base_frequency(const RopeConfig& rope, int head_size, int pair) {
  const float exponent = static_cast<float>(2 * pair) / static_cast<float>(head_size);
  return 1 / std::pow(static_cast<float>(rope.theta), exponent);
}

}  // namespace

std::vector<float> rope_slowdowns(const RopeConfig& rope, int head_size) {
  std::vector<float> slowdowns;
  for (int pair = 0; pair < head_size / 2; ++pair) {
    const float kept =
        unscaled_weight(rope, head_size, pair, base_frequency(rope, head_size, pair));
    slowdowns.push_back(1 / (kept + (1 - kept) / static_cast<float>(rope.factor)));
  }
  return slowdowns;
}

// Frequencies and angles are rounded to fp32, as they were when the models were trained. The
// rounding matters at large positions.
std::vector<float> rope_table(const RopeConfig& rope, int head_size, int64_t positions) {
  const int pairs = head_size / 2;
  const auto magnitude = static_cast<float>(rope.magnitude);
  const std::vector<float>& factors = static_cast<double>(positions) > rope.original_positions
                                          ? rope.long_factors
                                          : rope.short_factors;
  std::vector<float> table(positions * head_size);
  for (int pair = 0; pair < pairs; ++pair) {
    const float unscaled = base_frequency(rope, head_size, pair);
    const float kept = unscaled_weight(rope, head_size, pair, unscaled);
    float frequency = unscaled * kept + unscaled / static_cast<float>(rope.factor) * (1 - kept);
    if (!factors.empty()) frequency /= factors.at(pair);
    for (int64_t position = 0; position < positions; ++position) {
      const float angle = static_cast<float>(position) * frequency;
      table[position * head_size + pair] = std::cos(angle) * magnitude;
      table[position * head_size + pairs + pair] = std::sin(angle) * magnitude;
    }
  }
  return table;
}

}  // namespace grappe
