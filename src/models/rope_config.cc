// The defaults are those of transformers' RoPE functions.
#include "models/rope_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>

namespace grappe {
namespace {

double yarn_magnitude(const ConfigReader& rope, double factor) {
  const auto magnitude = [&](double strength) {
    return factor <= 1 ? 1 : 1 + 0.1 * strength * std::log(factor);
  };
  const auto is_set = [&](std::string_view key) { return rope.has(key) && rope.value(key) != 0; };
  if (rope.has("attention_factor")) return rope.positive("attention_factor");
  if (!is_set("mscale") || !is_set("mscale_all_dim")) return magnitude(1);
  return magnitude(rope.positive("mscale")) / magnitude(rope.positive("mscale_all_dim"));
}

std::vector<float> read_factors(const ConfigReader& rope, std::string_view key) {
  std::vector<float> factors;
  for (const Json& factor : rope.list(key)) {
    if (!factor.is_number() || factor <= 0) rope.refuse(key, "each must be a number above 0");
    factors.push_back(factor.get<float>());
  }
  return factors;
}

}  // namespace

RopeConfig read_rope(const ConfigReader& json, int64_t max_positions) {
  RopeConfig config;
  config.theta = json.positive("rope_theta", 10000);
  const ConfigReader rope = json.table("rope_scaling");
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const bool has_outer_original = json.has(kOriginal);
  if (!json.has("rope_scaling")) return config;
  const std::string type = rope.text("rope_type", rope.text("type", ""));
  if (type == "default") return config;
  if (type == "linear") {
    config.scaling = RopeConfig::Scaling::linear;
    config.factor = rope.positive("factor");
    return config;
  }
  config.original_positions =
      has_outer_original ? json.positive(kOriginal) : rope.positive(kOriginal, max_positions);
  if (type == "llama3") {
    config.scaling = RopeConfig::Scaling::llama3;
    config.factor = rope.positive("factor");
    config.slow_turns = rope.positive("low_freq_factor");
    config.fast_turns = rope.positive("high_freq_factor");
    if (config.fast_turns <= config.slow_turns) {
      rope.refuse("high_freq_factor", "it must be above low_freq_factor");
    }
  } else if (type == "yarn") {
    config.scaling = RopeConfig::Scaling::yarn;
    config.factor =
        rope.positive("factor", static_cast<double>(max_positions) / config.original_positions);
    config.slow_turns = rope.positive("beta_slow", 1);
    config.fast_turns = rope.positive("beta_fast", 32);
    config.whole_pairs = rope.flag("truncate", true);
    config.magnitude = yarn_magnitude(rope, config.factor);
  } else if (type == "longrope") {
    config.scaling = RopeConfig::Scaling::longrope;
    config.factor =
        rope.positive("factor", static_cast<double>(max_positions) / config.original_positions);
    config.short_factors = read_factors(rope, "short_factor");
    config.long_factors = read_factors(rope, "long_factor");
    config.magnitude = rope.positive(
        "attention_factor", std::sqrt(1 + std::log(std::max(config.factor, 1.0)) /
                                              std::log(std::max(config.original_positions, 2.0))));
  } else {
    rope.refuse("rope_type", "Grappe computes default, linear, llama3, yarn and longrope");
  }
  return config;
}

void check_rope_factors(const ConfigReader& json, const RopeConfig& rope, int rotated) {
  const size_t pairs = rotated / 2;
  if (rope.scaling != RopeConfig::Scaling::longrope || pairs == 0) return;
  if (rope.short_factors.size() != pairs || rope.long_factors.size() != pairs)
    json.refuse("rope_scaling",
                fmt::format("short_factor and long_factor must each have {} numbers", pairs));
}

Json describe_scaling(const RopeConfig& rope) {
  constexpr std::array kTypes = {"default", "linear", "llama3", "yarn", "longrope"};
  Json description = {{"type", kTypes.at(static_cast<size_t>(rope.scaling))},
                      {"factor", rope.factor},
                      {"original_positions", rope.original_positions},
                      {"slow_turns", rope.slow_turns},
                      {"fast_turns", rope.fast_turns},
                      {"truncate", rope.whole_pairs},
                      {"magnitude", rope.magnitude}};
  if (rope.scaling == RopeConfig::Scaling::longrope)
    description["factors"] = {rope.short_factors, rope.long_factors};
  return description;
}

}  // namespace grappe
