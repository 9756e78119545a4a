// Walks through the phases in order, since each one's batch decides where the next begins.
#include "resolve/phases.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "io/console.h"

namespace grappe {
namespace {

std::optional<int64_t> stored_start(const StoredRun& stored, int index) {
  if (!stored.exists() || stored.is_new_branch) return std::nullopt;
  if (stored.spec->phase == index) return stored.spec->phase_start;
  const std::vector<PhaseSpec>& earlier = stored.spec->earlier_phases;
  const auto found = std::ranges::find(earlier, index, &PhaseSpec::index);
  return found == earlier.end() ? std::nullopt : std::optional(found->start);
}

// A percentage may come out at another step than before, as when the run is made longer.
int64_t kept_start(int index, int64_t began, int64_t wanted, bool is_percentage) {
  if (wanted == began) return began;
  if (!is_percentage) {
    reject("phase {} began after step {}, and its start is now {}. Restore it, or make a branch",
           index + 1, began, wanted);
  }
  note("phase {} began after step {}, and keeps that start", index + 1, began);
  return began;
}

struct PartInPhase {
  const TrainingPhase& phase;
  const Dataset::Part& part;
};

std::vector<PartInPhase> parts_of(std::span<const TrainingPhase> phases) {
  std::vector<PartInPhase> parts;
  for (const TrainingPhase& phase : phases) {
    for (const Dataset::Source& source : phase.data.train.sources) {
      for (const Dataset::Part& part : source.parts) parts.push_back({phase, part});
    }
  }
  return parts;
}

bool trains_on_held_out(const PartInPhase& earlier, const PartInPhase& later) {
  const TokenStream& stream = *later.part.tokens.stream;
  if (earlier.part.tokens.stream->fingerprint() != stream.fingerprint()) return false;
  if (later.part.held_out.size() > 0) {
    const RangeSet trained = earlier.part.held_out.complement(stream.size());
    return std::ranges::any_of(later.part.held_out.ranges(),
                               [&](Range range) { return trained.overlaps(range); });
  }
  // Whole samples are held out, and they lie elsewhere at another length or fraction.
  const DataSection& before = earlier.phase.config.data;
  const DataSection& now = later.phase.config.data;
  return earlier.part.held_out.size() > 0 || before.held_out != now.held_out ||
         before.seq_len != now.seq_len;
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
    const bool is_percentage = written.start_step == 0;
    phase.start = is_percentage ? step_at(written.start_share) : written.start_step;
    if (const std::optional<int64_t> began = stored_start(stored, phase.index))
      phase.start = kept_start(phase.index, *began, phase.start, is_percentage);
    if (phase.start < last->start) {
      reject("phase {} would begin after step {}, before phase {} does. Put the phases in order",
             phase.index + 1, phase.start, last->index + 1);
    }
    require_a_step(phase.start);
    tokens_before += static_cast<double>(phase.start - last->start) * tokens_per_step();
    last = &phase;
  }
  require_a_step(step_at(1));
  return step_at(1);
}

void require_held_out_untrained(std::span<const TrainingPhase> phases) {
  const std::vector<PartInPhase> parts = parts_of(phases);
  for (const PartInPhase& later : parts) {
    if (later.phase.config.data.held_out == 0) continue;
    for (const PartInPhase& earlier : parts) {
      if (earlier.phase.index >= later.phase.index) break;
      if (!trains_on_held_out(earlier, later)) continue;
      reject(
          "phase {}: data.held_out would evaluate on tokens that phase {} trains on, since another "
          "fraction or length holds out other tokens. Give separate files in data.eval instead",
          later.phase.index + 1, earlier.phase.index + 1);
    }
  }
}

}  // namespace grappe
