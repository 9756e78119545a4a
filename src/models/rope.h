// Describes rotary position embeddings (RoPE) and their scaling, and computes their tables.
#pragma once

#include <cstdint>
#include <vector>

namespace grappe {

struct RopeConfig {
  enum class Scaling : uint8_t { none, linear, llama3, yarn, longrope };

  double theta = 10000;
  Scaling scaling = Scaling::none;
  double factor = 1;
  double original_positions = 0;
  // A pair of dimensions that rotates fewer than `slow_turns` times over the original context has
  // its frequency divided by `factor`. One that rotates more than `fast_turns` times keeps its
  // frequency, and those between are blended.
  double slow_turns = 0;
  double fast_turns = 0;
  bool whole_pairs = true;  // YaRN rounds the blend's ends outwards
  double magnitude = 1;     // of cosines and sines
  // LongRoPE lists what divides each pair's frequency: for sequences up to the original context,
  // and for longer ones.
  std::vector<float> short_factors{};
  std::vector<float> long_factors{};

  bool operator==(const RopeConfig&) const = default;
};

// What the scaling divides each pair's frequency by.
std::vector<float> rope_slowdowns(const RopeConfig& rope, int head_size);

// [positions, head_size]: for each position the cosines of its head_size / 2 angles, then the
// sines.
std::vector<float> rope_table(const RopeConfig& rope, int head_size, int64_t positions);

}  // namespace grappe
