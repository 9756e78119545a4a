// Chooses the optimizer by the run file's settings.
#include "optim/optimizer.h"

#include "optim/adamw.h"
#include "optim/diloco.h"

namespace grappe {

std::shared_ptr<const Optimizer> make_optimizer(const OptimizerSection& settings,
                                                int64_t sync_every, int64_t seed) {
  auto inner = std::make_shared<AdamW>(settings, seed);
  if (sync_every == 1) return inner;
  return std::make_shared<DiLoCo>(std::move(inner), settings, sync_every);
}

}  // namespace grappe
