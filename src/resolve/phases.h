// A run's phases: where each begins, and what it trains on. A run without [[phase]] has one.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/read/corpus.h"
#include "data/sampler.h"
#include "resolve/stored_run.h"

namespace grappe {

struct TrainingData {
  Dataset train;
  Dataset eval;  // without sources where the run does not evaluate
  DataOrder order{};
  std::vector<SourceStart> starts{};

  // The result refers to this object.
  Sampler sampler(const RunConfig& config) const;
};

struct TrainingPhase {
  int index = 0;      // 0 is what comes before the first [[phase]]
  int64_t start = 0;  // it takes the steps after this one
  RunConfig config;
  Corpora corpora;
  TrainingData data;
};

struct RunLength {
  std::optional<int64_t> steps;
  int64_t tokens = 0;  // applies without `steps`
};

// Sets each phase's start, and returns the run's steps. Percentages are of `length`. A phase that
// has begun keeps its start.
int64_t place_phases(std::span<TrainingPhase> phases, const StoredRun& stored, RunLength length);

// The last of the phases that begins before `step`, or else the first.
template <class Phases>
auto& phase_of_step(Phases& phases, int64_t step) {
  auto found = phases.begin();
  while (found + 1 != phases.end() && (found + 1)->start < step) ++found;
  return *found;
}

// Runs `work`, and names the phase in its refusal.
template <class Work>
void in_phase(int index, const Work& work) {
  try {
    work();
  } catch (const InputError& error) {
    if (index == 0) throw;
    reject("phase {}: {}", index + 1, error.what());
  }
}

}  // namespace grappe
