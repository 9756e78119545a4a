// Walks through the phases in order, since each one's batch decides where the next begins.
#include "resolve/phases.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace grappe {
namespace {

std::optional<int64_t> stored_start(const StoredRun& stored, int index) {
  if (!stored.exists() || stored.is_new_branch) return std::nullopt;
  if (stored.spec->phase == index) return stored.spec->phase_start;
  const std::vector<PhaseSpec>& earlier = stored.spec->earlier_phases;
  const auto found = std::ranges::find(earlier, index, &PhaseSpec::index);
  return found == earlier.end() ? std::nullopt : std::optional(found->start);
}

}  // namespace

Sampler TrainingData::sampler(const RunConfig& config) const {
  return {train, config.data.shuffle ? std::optional<uint64_t>(config.run.seed) : std::nullopt,
          starts};
}

int64_t place_phases(std::span<TrainingPhase> phases, const StoredRun& stored, int64_t tokens) {
  const RunConfig& first = phases.front().config;
  const TrainingPhase* last = &phases.front();
  double tokens_before = 0;  // that phase
  const auto tokens_per_step = [&] {
    return static_cast<double>(last->config.train.batch * last->config.data.seq_len);
  };
  const auto step_at = [&](double share) -> int64_t {
    if (!first.open.steps) return std::llround(share * static_cast<double>(first.train.steps));
    const double left = share * static_cast<double>(tokens) - tokens_before;
    return last->start + std::llround(std::ceil(left / tokens_per_step() - 1e-9));
  };
  const auto require_a_step = [&](int64_t end) {
    if (end > last->start) return;
    reject(
        "phase {} would begin after step {} and end with step {}, so it has no step. Move a "
        "phase's start, or make the run longer",
        last->index + 1, last->start, end);
  };
  for (TrainingPhase& phase : phases.subspan(1)) {
    const PhaseSection& written = first.phases.at(phase.index - 1);
    phase.start = written.start_step > 0
                      ? written.start_step
                      : stored_start(stored, phase.index).value_or(step_at(written.start_share));
    require_a_step(phase.start);
    tokens_before += static_cast<double>(phase.start - last->start) * tokens_per_step();
    last = &phase;
  }
  require_a_step(step_at(1));
  return step_at(1);
}

}  // namespace grappe
