// The matmuls of experts on the CPU. A thread takes whole experts, so that no weight is packed
// twice and no thread waits for another. An expert with a large part of the rows gets all threads.
// The bits are the same either way.
#include "backend/grouped_matmul.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/matmul_tiles.h"

namespace grappe::cpu {
namespace {

int64_t thread_workspace_bytes(const GroupedMatmul& matmul) {
  const Operand& c = matmul.whole.c;
  // A weight's gradient is in fp32, and so needs no sums for its rows.
  return MatmulTiles::max_workspace_bytes({matmul.a_transposed ? 0 : c.rows, c.columns}, 1);
}

Op op_of(const GroupedMatmul& matmul) {
  if (matmul.a_transposed) return ops::LinearWeightGradient{matmul.accumulate};
  if (matmul.b_transposed) return ops::Linear{matmul.accumulate};
  return ops::LinearInputGradient{matmul.accumulate};
}

void multiply_groups(const Launch& launch, const ThreadTeam& team, Kernel* multiply) {
  const GroupedMatmul matmul(launch);
  std::vector<Launch> parts;
  int64_t rows = 0;
  for (int64_t expert = 0; expert < matmul.groups.experts; ++expert) {
    const auto [a, b, c] = matmul.part(expert);
    if (a.rows == 0 && (!matmul.a_transposed || matmul.accumulate)) continue;
    parts.push_back(
        {.op = op_of(matmul), .inputs = {a, b}, .outputs = {c}, .workspace = launch.workspace});
    rows += a.rows;
  }
  const auto rows_of = [](const Launch& part) { return part.inputs[0].rows; };
  std::ranges::sort(parts, std::greater(), rows_of);

  if (matmul.b_transposed && launch.op.as<ops::GroupedLinear>().is_decoding)
    multiply = multiply == packed_matmul ? decoding_matmul : decoding_matmul_in_pairs;
  std::erase_if(parts, [&](const Launch& part) {
    const bool takes_team = rows_of(part) * 4 * team.size() > rows;
    if (takes_team) multiply(part, team);
    return takes_team;
  });
  team.for_each(std::ssize(parts), [&](int64_t index, int thread) {
    Launch& part = parts[index];
    part.workspace += thread * thread_workspace_bytes(matmul);
    (rows_of(part) == 0 ? zero : multiply)(part, ThreadTeam(1));
  });
}

}  // namespace

void grouped_matmul(const Launch& launch, const ThreadTeam& team) {
  multiply_groups(launch, team, packed_matmul);
}

void grouped_matmul_in_pairs(const Launch& launch, const ThreadTeam& team) {
  multiply_groups(launch, team, packed_matmul_in_pairs);
}

void grouped_matmul_on_amx(const Launch& launch, const ThreadTeam& team) {
  multiply_groups(launch, team, amx_matmul);
}

int64_t grouped_matmul_workspace(const Launch& launch, int threads) {
  return threads * thread_workspace_bytes(GroupedMatmul(launch));
}

}  // namespace grappe::cpu
