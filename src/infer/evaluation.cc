// Splits each set's samples over the data-parallel ranks, and adds up their integer totals.
#include "infer/evaluation.h"

#include <cmath>
#include <map>

#include "io/console.h"

namespace grappe {

namespace {

std::optional<Score> evaluate_set(Worker& worker, const Dataset& data, int64_t samples,
                                  const std::function<bool()>& stop_requested,
                                  const MarginOf& reference) {
  const Sampler sampler(data, std::nullopt);
  std::optional<PackedPairs> pairs;
  if (data.has_pairs) pairs.emplace(pairs_at(sampler, {0, samples}), data.sequence_length());
  const int64_t sequences = pairs ? pairs->sequences() : samples;
  const Layout& layout = worker.layout();
  const int64_t per_rank = evaluation_sequences(layout);
  const int64_t data_rank = layout.data_rank(worker.coordinates());

  std::optional<StatusLine> status;
  if (worker.rank() == 0) status.emplace();
  Batch batch;
  Score score{.pairs = pairs ? samples : 0};
  int64_t own_targets = 0;
  // Every rank runs every round, with padding where it has no samples left.
  for (int64_t first = 0; first < sequences; first += per_rank * layout.data()) {
    if (worker.anyone(stop_requested())) return std::nullopt;
    if (status && status->due())
      status->show(
          fmt::format("evaluating: {} of {} samples", first * samples / sequences, samples));
    const Range own =
        Range{0, per_rank}.shifted(first + data_rank * per_rank).intersect({0, sequences});
    if (pairs) {
      pairs->fill(own, per_rank, reference, batch);
    } else {
      sampler.fill(own, per_rank, batch);
    }
    own_targets += batch.target_count();
    worker.set_batch(batch);
    worker.clear_totals();
    worker.executor(ProgramKind::evaluate).run_to_commit();
    const StepTotals totals = worker.sum_over_everyone(worker.totals());
    score.add({.loss_sum = totals.invalid == 0 ? totals.loss_sum() : NAN,
               .pairs_won = totals.pairs_won,
               .reward_margin_sum = totals.reward_margin_sum()});
  }
  worker.heartbeat().waiting([&] { worker.everyone().sum(std::span(&own_targets, 1)); });
  score.tokens = own_targets / (layout.workers() / layout.data());
  return score;
}

}  // namespace

std::map<std::string, Dataset> evaluation_sets(const Dataset& data) {
  std::map<std::string, std::vector<SharedSamples>> parts;
  for (const Dataset::Source& source : data.sources) parts[source.name].push_back(source.samples);
  std::map<std::string, Dataset> sets;
  for (const auto& [name, samples] : parts) {
    sets[name] = {.sources = {{joined(samples)}},
                  .seq_len = data.seq_len,
                  .has_pairs = data.has_pairs,
                  .concurrency = data.concurrency};
  }
  return sets;
}

std::optional<Evaluation> evaluate(Worker& worker, const Dataset& data, int64_t samples,
                                   const std::function<bool()>& stop_requested,
                                   const MarginOf& reference) {
  worker.gather_weights();
  Evaluation all;
  for (const auto& [name, set] : evaluation_sets(data)) {
    const int64_t count = std::min(samples, set.samples());
    const std::optional<Score> score = evaluate_set(worker, set, count, stop_requested, reference);
    if (!score) return std::nullopt;
    all.add(*score);
    all.samples += count;
    if (!name.empty()) all.sets[name] = *score;
  }
  return all;
}

}  // namespace grappe
