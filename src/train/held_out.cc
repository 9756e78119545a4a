// Losses are compared only if they are of the same samples at the same length.
#include "train/held_out.h"

#include "base/text.h"
#include "infer/evaluation.h"
#include "io/console.h"

namespace grappe {
namespace {

std::string describe(const Score& score) {
  std::vector<std::string> figures;
  for (const auto& [name, value] : score.figures())
    figures.push_back(
        fmt::format("{} {:.{}f}", replaced(name, "_", " "), value, name == "loss" ? 4 : 2));
  return join(figures, ", ");
}

}  // namespace

bool HeldOutEvaluator::is_due(int64_t step) const {
  if (!run_.work.evaluates) return false;
  if (step == 0) return !run_.config.model.random_init;
  return step == run_.end || step % run_.config.eval.every == 0;
}

std::optional<CheckpointStore::Score> HeldOutEvaluator::evaluate(int64_t step,
                                                                 const MarginOf& reference,
                                                                 RunLog* log) {
  const int64_t samples = run_.config.eval.samples ? *run_.config.eval.samples : INT64_MAX;
  const std::optional<Evaluation> result =
      grappe::evaluate(worker_, run_.data.eval, samples, environment_.stop_requested, reference);
  if (!result && log != nullptr) note("the evaluation of step {} is cut short", step);
  if (!result) return std::nullopt;
  if (log != nullptr) {
    note("step {}: held-out {}", step, describe(*result));
    for (const auto& [name, score] : result->sets) note("  {}: {}", name, describe(score));
    worker_.heartbeat().waiting([&] {
      log->add_evaluation(step, *result);
      if (!worker_.heartbeat().is_saving) read_best_loss();
    });
  }
  return CheckpointStore::Score{.step = step, .loss = result->loss(), .data = key()};
}

void HeldOutEvaluator::read_best_loss() {
  try {
    run_.directory.require_there();
    const auto best = run_.directory.checkpoints().best();
    best_loss_ = best && best->data == key() ? best->loss : INFINITY;
  } catch (const std::exception& error) {
    if (!is_storage_error(error)) throw;
  }
}

EvaluationKey HeldOutEvaluator::key() const {
  return {.tokens = run_.data.eval.id(),
          .held_out = run_.config.data.held_out,
          .samples = run_.config.eval.samples.value_or(0),
          .seq_len = run_.config.data.seq_len};
}

}  // namespace grappe
