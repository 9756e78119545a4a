// Splits each set's samples over the data-parallel ranks, and weights the sets by their tokens.
#include "infer/evaluation.h"

#include <cmath>

#include <map>

#include "io/console.h"

namespace grappe {

namespace {

std::optional<Evaluation> evaluate_set(Worker& worker, const Dataset& data, int64_t samples,
                                       const std::function<bool()>& stop_requested) {
  const Sampler sampler(data, std::nullopt);
  samples = std::min(samples, data.samples());
  const Layout& layout = worker.layout();
  const int64_t samples_per_rank = evaluation_sequences(layout);
  const int64_t data_rank = layout.data_rank(worker.coordinates());
  std::optional<StatusLine> status;
  if (worker.rank() == 0) status.emplace();
  Batch batch;
  double loss_sum = 0;
  int64_t own_targets = 0;
  // Every rank runs every round, with padding where it has no samples left.
  for (int64_t first = 0; first < samples; first += samples_per_rank * layout.data()) {
    if (worker.anyone(stop_requested())) return std::nullopt;
    if (status && status->due())
      status->show(fmt::format("evaluating: {} of {} samples", first, samples));
    const Range positions = Range{0, samples_per_rank}
                                .shifted(first + data_rank * samples_per_rank)
                                .intersect({0, samples});
    sampler.fill(positions, samples_per_rank, batch);
    own_targets += batch.target_count();
    worker.set_batch(batch);
    worker.clear_totals();
    worker.executor(ProgramKind::evaluate).run_to_commit();
    const StepTotals totals = worker.sum_over_everyone(worker.totals());
    loss_sum += totals.invalid == 0 ? totals.loss_sum() : NAN;
  }
  int64_t tokens = 0;
  for (const int64_t count : worker.gather(own_targets)) tokens += count;
  tokens /= int64_t{layout.mesh.tensor} * layout.mesh.pipeline;
  return Evaluation{.loss = loss_sum / static_cast<double>(std::max<int64_t>(tokens, 1)),
                    .samples = samples,
                    .tokens = tokens};
}

}  // namespace

std::optional<Evaluation> evaluate(Worker& worker, const Dataset& data, int64_t samples,
                                   const std::function<bool()>& stop_requested) {
  worker.gather_weights();
  std::map<std::string, std::vector<SharedSamples>> sets;
  for (const Dataset::Source& source : data.sources) sets[source.name].push_back(source.samples);
  Evaluation all;
  for (const auto& [name, parts] : sets) {
    const std::optional<Evaluation> result =
        evaluate_set(worker, {{{joined(parts)}}, data.seq_len}, samples, stop_requested);
    if (!result) return std::nullopt;
    all.samples += result->samples;
    all.tokens += result->tokens;
    const double weight =
        static_cast<double>(result->tokens) / static_cast<double>(std::max<int64_t>(all.tokens, 1));
    all.loss += (result->loss - all.loss) * weight;
    if (!name.empty())
      all.sets.push_back({.name = name, .loss = result->loss, .tokens = result->tokens});
  }
  return all;
}

}  // namespace grappe
