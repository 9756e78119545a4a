// Chooses the optimizer by the run file's settings.
#include "optim/optimizer.h"

#include "optim/adamw.h"
#include "optim/diloco.h"
#include "optim/muon.h"

namespace grappe {

std::shared_ptr<const Optimizer> make_optimizer(const OptimizerSection& settings,
                                                int64_t sync_every, int64_t seed) {
  auto inner = std::make_shared<AdamW>(settings, seed);
  if (sync_every == 1) return inner;
  return std::make_shared<DiLoCo>(std::move(inner), settings, sync_every);
}

std::shared_ptr<const Optimizer> make_matrix_optimizer(const OptimizerSection& settings,
                                                       int64_t sync_every) {
  if (settings.name != OptimizerName::muon) return nullptr;
  auto inner = std::make_shared<Muon>(settings);
  if (sync_every == 1) return inner;
  return std::make_shared<DiLoCo>(std::move(inner), settings, sync_every);
}

void add_to_gradient_norm(ParameterShard& shard, Program& program) {
  const View gradient = shard.counted_gradient();
  if (gradient.shape.size() == 0) return;
  program.instructions.push_back(
      {.op = ops::SumSquares{}, .inputs = {gradient}, .outputs = {program.totals()}});
}

}  // namespace grappe
