// The Newton-Schulz iterations run in the run's precision, as grouped matmuls over the stack.
#include "optim/muon.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace grappe {
namespace {

constexpr float kMomentumKept = 0.95F;
constexpr int kIterations = 5;
constexpr double kAdamWUpdateRms = 0.2;

}  // namespace

void Muon::prepare(ParameterShard& shard, const Mesh& /*mesh*/, Program& program) const {
  add_to_gradient_norm(shard, program);
}

void Muon::write(ParameterShard& shard, const ops::StackWindow& window, const View& stack,
                 Program& program) const {
  program.instructions.push_back(
      {.op =
           ops::MuonLookahead{.window = window, .momentum = kMomentumKept, .clip_norm = clip_norm_},
       .inputs = {shard.gradient(), shard.state(kMomentum), program.totals()},
       .outputs = {stack}});
}

void Muon::transform(const View& stack, Shape matrix, Program& program) const {
  const auto count = static_cast<int32_t>(stack.shape.rows);
  const int64_t side = std::min(matrix.rows, matrix.columns);
  const View whole = stack.in_rows_of(std::max(matrix.rows, matrix.columns));
  const View offsets = program.temporary({1, count + 1}, DType::i32);
  View x = program.temporary(whole.shape, stack.type);
  program.instructions.push_back(
      {.op = ops::NormalizeMatrices{.matrices = count},
       .inputs = {whole},
       .outputs = {x, program.temporary({whole.shape.rows, 1}, DType::f32), offsets}});

  const ops::ExpertGroups groups{.experts = count, .even_rows = static_cast<int32_t>(count * side)};
  const auto square_result = [&](const Op& op, std::vector<View> inputs) {
    const View result = program.temporary({count * side, side}, stack.type);
    program.instructions.push_back({.op = op, .inputs = std::move(inputs), .outputs = {result}});
    return result;
  };
  for (int iteration = 1; iteration <= kIterations; ++iteration) {
    const View gram = square_result(ops::GroupedLinear{groups}, {x, x, offsets});
    const View square = square_result(ops::GroupedInputGradient{groups}, {gram, gram, offsets});
    const View factor = square_result(ops::NewtonSchulzFactor{}, {gram, square});
    const View next = iteration == kIterations ? whole : program.temporary(whole.shape, stack.type);
    program.instructions.push_back({.op = ops::GroupedInputGradient{groups},
                                    .inputs = {factor, x, offsets},
                                    .outputs = {next}});
    x = next;
  }
}

void Muon::apply(ParameterShard& shard, Program& program) const {
  std::vector updated = {shard.master_weights(), shard.state(kMomentum)};
  if (const std::optional<View> weights = shard.cast_weights()) updated.push_back(*weights);
  const Shape matrix = shard.matrix_shape();
  const double lr_scale = kAdamWUpdateRms * std::sqrt(std::max(matrix.rows, matrix.columns));
  program.instructions.push_back(
      {.op = ops::MuonUpdate{.momentum = kMomentumKept, .lr_scale = static_cast<float>(lr_scale)},
       .inputs = {shard.gradient(), shard.direction(), program.scalars()},
       .outputs = updated});
}

}  // namespace grappe
