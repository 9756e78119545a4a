// What the search for a layout works with, and the arithmetic of its degrees.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "plan/candidates.h"

namespace grappe {

struct Degrees {
  int tensor;
  int pipeline;
  int context;

  int64_t workers() const { return int64_t{tensor} * pipeline * context; }
  std::string text(const char* separator) const {
    const std::string more = context > 1 ? fmt::format("{}context = {}", separator, context) : "";
    return fmt::format("tensor = {}{}pipeline = {}{}", tensor, separator, pipeline, more);
  }
};

inline std::vector<int> divisors_of(int number) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= number / divisor; ++divisor) {
    if (number % divisor != 0) continue;
    divisors.push_back(divisor);
    if (divisor != number / divisor) divisors.push_back(number / divisor);
  }
  std::ranges::sort(divisors);
  return divisors;
}

struct SearchSpace {
  const Workload& work;
  const LayoutConstraints& constraints;
  const DeviceTraits& device;
  const ParallelSection& requested = constraints.parallel;
  Graph graph = loss_graph(work);

  int data_degree(Degrees d) const { return static_cast<int>(constraints.workers / d.workers()); }
  // The workers of a stage and a tensor rank, which have different tokens.
  int token_ranks(Degrees d) const { return data_degree(d) * d.context; }
  // What the groups that exchange activations must divide. 0 if it is free.
  int fixed_shard_group() const {
    if (requested.shard_group > 1) return *requested.shard_group;
    // Other groups would change the number of DiLoCo's replicas.
    return work.has_outer_step()
               ? std::lcm(requested.context.value_or(1), requested.expert.value_or(1))
               : 0;
  }

  bool divides_experts(int degree) const {
    return std::ranges::all_of(graph.parameters, [&](const Parameter& parameter) {
      return parameter.parts[0].experts % degree == 0;
    });
  }
};

// Appends each layout that has these degrees, simplest first.
void add_variants(const SearchSpace& space, Degrees degrees, std::vector<Layout>& layouts);

}  // namespace grappe
