// Only what decides memory is changed: the other settings of the optimizer do not matter here.
#include "plan/leaner_work.h"

namespace grappe {
namespace {

std::vector<LeanerWork> narrower_moments(const Workload& work) {
  std::vector<LeanerWork> all;
  const int64_t size = size_of(work.optimizer->state().front().type);
  for (const Moments moments : {Moments::bf16, Moments::eight_bit}) {
    Workload other = work;
    other.optimizer = make_optimizer({.moments = moments}, work.has_outer_step() ? 2 : 1);
    if (size_of(other.optimizer->state().front().type) < size)
      all.push_back({fmt::format("optimizer.moments = \"{}\"", name_of(moments)), other});
  }
  return all;
}

std::vector<LeanerWork> frozen_weights(const Workload& work) {
  std::vector<LeanerWork> all;
  Workload other = work;
  if (!work.lora) {
    other.lora = LoraSpec{.rank = kDefaultLoraRank,
                          .alpha = 1,
                          .targets = linear_modules(work.model),
                          .base = BaseType::bf16};
    all.push_back({"a [lora] table", other});
  }
  if (other.lora->base != BaseType::nf4 && fits_nf4_blocks(work.model, 1)) {
    other.lora->base = BaseType::nf4;
    all.push_back({"lora.base = \"nf4\" (QLoRA)", other});
  }
  return all;
}

}  // namespace

std::vector<std::vector<LeanerWork>> leaner_work(const Workload& work) {
  if (!work.trains()) return {};
  if (work.lora) return {frozen_weights(work)};
  return {narrower_moments(work), frozen_weights(work)};
}

}  // namespace grappe
