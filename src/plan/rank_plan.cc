#include "plan/rank_plan.h"

#include <algorithm>

#include "backend/binding.h"
#include "compile/compiler.h"
#include "compile/deadlock_check.h"
#include "models/decoder.h"

namespace grappe {
namespace {

constexpr int kMostRanksPlayed = 64;

int evaluation_micro_batches(const Layout& layout) {
  return layout.pipeline == 1 ? 1 : 2 * layout.pipeline;
}

RankPlan plan_decoding(const Workload& work, const Layout& layout, int rank) {
  // The last piece of a prompt may be padded.
  const int64_t positions = work.seq_len + work.prefill_tokens;
  const Compiler compiler(
      build_decoder(work.model, {GraphRequest::Output::logits, 1, 1, positions, layout.type}),
      layout, rank);
  RankPlan plan{compiler.state(), {Storage::weights}, {{ProgramKind::decode, compiler.forward(1)}}};
  if (work.prefill_tokens > 0) {
    plan.programs[ProgramKind::prefill] =
        compiler.forward(build_decoder(work.model, {GraphRequest::Output::cache, 1,
                                                    work.prefill_tokens, positions, layout.type}),
                         1);
  }
  return plan;
}

}  // namespace

std::array<int64_t, kStorageCount> RankPlan::storage_bytes() const {
  std::array<int64_t, kStorageCount> bytes{};
  for (const Storage storage : state_storages)
    bytes.at(static_cast<size_t>(storage)) = state.bytes(storage);
  for (const auto& [kind, program] : programs) {
    std::ranges::transform(bytes, program.storage_bytes(), bytes.begin(), std::ranges::max);
  }
  return bytes;
}

int64_t RankPlan::workspace_bytes(const Backend& backend) const {
  int64_t most = 0;
  for (const auto& [kind, program] : programs)
    most = std::max(most, grappe::workspace_bytes(program, backend));
  return most;
}

std::vector<Group> RankPlan::groups() const {
  std::vector<Group> used;
  for (int index = 0; index < kGroupCount; ++index) {
    const auto group = static_cast<Group>(index);
    if (std::ranges::any_of(programs, [&](const auto& entry) { return entry.second.uses(group); }))
      used.push_back(group);
  }
  return used;
}

std::vector<Storage> RankPlan::saved_storages() const {
  std::vector<Storage> saved = state_storages;
  if (state.master_storage() != Storage::weights) std::erase(saved, Storage::weights);
  return saved;
}

int64_t evaluation_sequences(const Layout& layout) {
  return int64_t{evaluation_micro_batches(layout)} * layout.micro_batch;
}

RankPlan plan_rank(const Workload& work, const Layout& layout, int rank) {
  if (work.generates) return plan_decoding(work, layout, rank);
  const Compiler compiler(build_decoder(work.model, {.sequences = layout.micro_batch,
                                                     .seq_len = work.seq_len,
                                                     .type = layout.type,
                                                     .masks_documents = work.masks_documents}),
                          layout, rank);
  RankPlan plan{compiler.state(), {Storage::weights}, {}};
  std::vector<Storage>& storages = plan.state_storages;
  if (work.evaluates)
    plan.programs[ProgramKind::evaluate] = compiler.forward(evaluation_micro_batches(layout));
  if (!work.trains) return plan;

  plan.programs[ProgramKind::train] =
      compiler.training(layout.micro_batches(work.batch, layout.position(rank)));
  if (work.audits && layout.data() > 1 && !layout.apart)
    plan.programs[ProgramKind::audit] = compiler.audit();
  if (plan.state.master_storage() != Storage::weights) storages.push_back(Storage::master);
  storages.insert(storages.end(), {Storage::first_moment, Storage::second_moment});
  if (layout.apart) {
    plan.programs[ProgramKind::meet] = compiler.outer();
    storages.insert(storages.end(), {Storage::outer_weights, Storage::outer_momentum});
  }
  return plan;
}

void check_for_deadlock(Workload work, Layout layout) {
  if (layout.workers() == 1) return;
  if (layout.workers() > kMostRanksPlayed) {
    const int64_t each = layout.micro_batches(work.batch, {});
    if (layout.tensor % 2 == 0) layout.tensor = 2;
    layout.shard_group = std::min(layout.shard_group, 2);
    layout.replicas = std::min(layout.replicas, 2);
    work.batch = std::min(work.batch, each * layout.data() * layout.micro_batch);
  }
  std::map<ProgramKind, DeadlockCheck> checks;
  for (int rank = 0; rank < layout.workers(); ++rank) {
    for (const auto& [kind, program] : plan_rank(work, layout, rank).programs) {
      checks.try_emplace(kind, layout).first->second.add(program);
    }
  }
  for (auto& [kind, check] : checks) check.run();
}

}  // namespace grappe
