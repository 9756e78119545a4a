// Builds a workload's graphs, and compiles one program for each kind of work that it includes.
#include "plan/rank_plan.h"

#include <algorithm>

#include "backend/binding.h"
#include "compile/compiler.h"
#include "compile/deadlock_check.h"
#include "objectives/objectives.h"

namespace grappe {
namespace {

constexpr int kMaxSimulatedRanks = 64;

int evaluation_micro_batches(const Layout& layout) {
  return layout.mesh.pipeline == 1 ? 1 : 2 * layout.mesh.pipeline;
}

GraphRequest request_of(const Workload& work, const Layout& layout) {
  return {.sequences = layout.micro_batch,
          .seq_len = work.seq_len,
          .type = layout.type,
          .masks_documents = work.masks_documents,
          .balance_weight = static_cast<float>(work.balance_weight)};
}

Compiler compiler_for(const Workload& work, const Layout& layout, int rank, Verify verify) {
  return {loss_graph(work, request_of(work, layout)), parameter_groups(work, layout.type), layout,
          rank, verify};
}

// A student is evaluated by its own cross-entropy, without the teacher.
Program evaluation(const Compiler& compiler, Workload work, const Layout& layout) {
  const int micro_batches = evaluation_micro_batches(layout);
  if (!work.distillation) return compiler.forward(micro_batches);
  work.distillation.reset();
  return compiler.forward(loss_graph(work, request_of(work, layout)), micro_batches);
}

Graph decoding_graph(const Workload& work, const Layout& layout, int64_t rows) {
  Builder builder({.seq_len = rows, .cache = work.decoding.value().cache, .type = layout.type});
  add_logits(builder, add_model(builder, work));
  return builder.finish();
}

Compiler decoding_compiler(const Workload& work, const Layout& layout, int rank, Verify verify) {
  return {decoding_graph(work, layout, work.decoding.value().max_rows),
          parameter_groups(work, layout.type), layout, rank, verify};
}

}  // namespace

RegionSizes RankPlan::region_sizes() const {
  RegionSizes sizes;
  for (const StateRegion& each : state.regions()) sizes[each.region] = each.bytes;
  for (const auto& [kind, program] : programs) {
    for (const auto& [region, bytes] : program.region_sizes())
      sizes[region] = std::max(sizes[region], bytes);
  }
  return sizes;
}

int64_t RankPlan::workspace_bytes(const Backend& backend) const {
  int64_t largest = 0;
  for (const auto& [kind, program] : programs)
    largest = std::max(largest, grappe::workspace_bytes(program, backend));
  return largest;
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

int64_t evaluation_sequences(const Layout& layout) {
  return int64_t{evaluation_micro_batches(layout)} * layout.micro_batch;
}

RankPlan plan_rank(const Workload& work, const Layout& layout, int rank, Verify verify) {
  if (!work.decoding)
    return plan_rank(compiler_for(work, layout, rank, verify), work, layout, rank);
  const Compiler compiler = decoding_compiler(work, layout, rank, verify);
  return {compiler.state(), {{ProgramKind::decode, compiler.forward(1)}}};
}

std::map<int64_t, Program> decoding_programs(const Workload& work, const Layout& layout, int rank,
                                             std::span<const int64_t> rows) {
  const Compiler compiler = decoding_compiler(work, layout, rank, Verify::after_each_pass);
  std::map<int64_t, Program> programs;
  for (const int64_t count : rows)
    programs[count] = compiler.forward(decoding_graph(work, layout, count), 1);
  return programs;
}

Program training_program(const Workload& work, const Layout& layout, int rank, int micro_batches) {
  return compiler_for(work, layout, rank, Verify::after_each_pass).training(micro_batches);
}

RankPlan plan_rank(const Compiler& compiler, const Workload& work, const Layout& layout, int rank) {
  RankPlan plan{compiler.state()};
  // The same program gives the reference model's margins.
  if (work.evaluates || work.dpo_beta)
    plan.programs[ProgramKind::evaluate] = evaluation(compiler, work, layout);
  if (!work.trains()) return plan;
  plan.programs[ProgramKind::train] =
      compiler.training(layout.micro_batches(work.batch, layout.coordinates(rank)));
  if (layout.shard == Shard::optimizer) plan.programs[ProgramKind::gather] = compiler.gather();
  if (work.audits && layout.can_audit()) plan.programs[ProgramKind::audit] = compiler.audit();
  if (work.has_outer_step()) plan.programs[ProgramKind::outer_step] = compiler.outer();
  return plan;
}

void check_for_deadlock(Workload work, Layout layout) {
  if (layout.workers() == 1) return;
  if (layout.workers() > kMaxSimulatedRanks) {
    const int64_t micro_batches = layout.micro_batches(work.batch, {});
    if (layout.mesh.tensor % 2 == 0) layout.mesh.tensor = 2;
    Mesh& mesh = layout.mesh;
    const bool has_wider_shards = mesh.dp_shard > layout.exchanging_ranks();
    mesh.context = std::min(mesh.context, 2);
    if (mesh.expert % 2 == 0) mesh.expert = 2;
    mesh.dp_shard = layout.exchanging_ranks() * (has_wider_shards ? 2 : 1);
    mesh.dp_replicate = std::min(mesh.dp_replicate, 2);
    mesh.diloco = std::min(mesh.diloco, 2);
    work.batch = std::min(work.batch, micro_batches * layout.data() * layout.micro_batch);
  }
  std::map<ProgramKind, DeadlockCheck> checks;
  for (int rank = 0; rank < layout.workers(); ++rank) {
    for (const auto& [kind, program] : plan_rank(work, layout, rank, Verify::never).programs) {
      checks.try_emplace(kind, layout).first->second.add(program);
    }
  }
  for (auto& [kind, check] : checks) check.run();
}

}  // namespace grappe
