// What data.held_out takes depends on the whole stream of tokens, so it is the same only for the
// same files.
#include "resolve/phase_evaluation.h"

#include <algorithm>
#include <set>
#include <vector>

#include "io/location.h"

namespace grappe {
namespace {

struct TrainedPart {
  const TrainingPhase& phase;
  const Dataset::Part& part;
  std::set<Path> files{};

  bool has(const Path& canonical) const { return files.contains(canonical); }
};

std::vector<TrainedPart> parts_of(std::span<const TrainingPhase> phases) {
  std::vector<TrainedPart> parts;
  for (const TrainingPhase& phase : phases) {
    for (const Dataset::Source& source : phase.data.train.sources) {
      for (const Dataset::Part& part : source.parts) {
        parts.push_back({phase, part});
        for (const Path& file : part.tokens.files)
          parts.back().files.insert(canonical_location(file));
      }
    }
  }
  return parts;
}

bool trains_on_held_out(const TrainedPart& earlier, const TrainedPart& later) {
  const TokenStream& stream = *later.part.tokens.stream;
  if (earlier.part.tokens.stream->fingerprint() != stream.fingerprint())
    return std::ranges::any_of(later.files, [&](const Path& file) { return earlier.has(file); });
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

void check_held_out(std::span<const TrainedPart> parts, const TrainedPart& later) {
  for (const TrainedPart& earlier : parts) {
    if (earlier.phase.index >= later.phase.index || !trains_on_held_out(earlier, later)) continue;
    reject(
        "phase {}: data.held_out would evaluate on tokens that phase {} trains on, since it takes "
        "others when the fraction, the length or an entry's files change. Keep those, with a "
        "weight on each entry of data.train, or give separate files in data.eval",
        later.phase.index + 1, earlier.phase.index + 1);
  }
}

std::set<Path> evaluation_files(const TrainingPhase& phase) {
  std::set<Path> files;
  for (const Corpus& corpus : phase.corpora.eval) {
    for (const Path& file : corpus.files) files.insert(canonical_location(file));
  }
  return files;
}

void check_evaluation_files(std::span<const TrainedPart> parts, const TrainingPhase& later) {
  const std::set<Path> evaluated = evaluation_files(later);
  for (const TrainedPart& earlier : parts) {
    if (earlier.phase.index >= later.index) return;
    // A phase that trains on its own data.eval has had a warning.
    const std::set<Path> warned_of = evaluation_files(earlier.phase);
    for (const Path& file : evaluated) {
      if (!earlier.has(file) || warned_of.contains(file)) continue;
      reject(
          "phase {}: data.eval has {}, which phase {} trains on. Put it in data.eval from the "
          "start, which leaves it out of training",
          later.index + 1, file.string(), earlier.phase.index + 1);
    }
  }
}

}  // namespace

void require_untrained_evaluation(std::span<const TrainingPhase> phases) {
  if (phases.size() == 1) return;
  const std::vector<TrainedPart> parts = parts_of(phases);
  for (const TrainingPhase& phase : phases) check_evaluation_files(parts, phase);
  for (const TrainedPart& part : parts) {
    if (part.phase.config.data.held_out > 0) check_held_out(parts, part);
  }
}

}  // namespace grappe
