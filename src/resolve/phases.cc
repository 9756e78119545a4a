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

struct Progress {
  int64_t step = 0;
  double tokens = 0;
};

// Converts between steps and tokens within one phase.
class TokenCounter {
 public:
  TokenCounter(const TrainingPhase& phase, double tokens_before, const StoredRun& stored)
      : start_{phase.start, tokens_before},
        tokens_per_step_(
            static_cast<double>(phase.config.train.batch * phase.config.data.seq_len)) {
    if (!stored.exists()) return;
    const DataOrder& order = stored.spec->order;
    const DataSpec& data = stored.spec->data;
    if (stored.is_new_branch && phase.start <= stored.step) {
      const int64_t tokens = order.tokens_after(stored.step, data.batch * data.seq_len);
      known_ = {stored.step, static_cast<double>(tokens)};
    } else if (!stored.is_new_branch && stored.spec->phase == phase.index) {
      known_ = {order.step, static_cast<double>(order.tokens)};
    }
  }

  int64_t step_at(double tokens) const {
    if (known_ && tokens >= known_->tokens) return step_from(*known_, tokens);
    return std::min(step_from(start_, tokens), known_ ? known_->step : INT64_MAX);
  }

  double tokens_at(int64_t step) const {
    const Progress from = known_ && step >= known_->step ? *known_ : start_;
    return from.tokens + static_cast<double>(step - from.step) * tokens_per_step_;
  }

 private:
  int64_t step_from(Progress from, double tokens) const {
    return from.step + std::llround(std::ceil((tokens - from.tokens) / tokens_per_step_ - 1e-9));
  }

  Progress start_;
  double tokens_per_step_;
  // From the checkpoint, since a branch's parent may have had another batch or length.
  std::optional<Progress> known_;
};

}  // namespace

Sampler TrainingData::sampler(const RunConfig& config) const {
  return {train, config.data.shuffle ? std::optional<uint64_t>(config.run.seed) : std::nullopt,
          starts};
}

int64_t place_phases(std::span<TrainingPhase> phases, const StoredRun& stored, RunLength length) {
  const RunConfig& first = phases.front().config;
  const TrainingPhase* last = &phases.front();
  TokenCounter counter(*last, 0, stored);
  const auto step_at = [&](double share) -> int64_t {
    return length.steps ? std::llround(share * static_cast<double>(*length.steps))
                        : counter.step_at(share * static_cast<double>(length.tokens));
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
    counter = TokenCounter(phase, counter.tokens_at(phase.start), stored);
    last = &phase;
  }
  require_a_step(step_at(1));
  return step_at(1);
}

}  // namespace grappe
