// The linear op on a few rows, through oneDNN. oneDNN's own threading splits the work by the thread
// count, sometimes along k, which changes the bits. So this file splits the columns by shape alone,
// and each part is one single-threaded call.
#include <omp.h>

#include <atomic>
#include <dnnl.hpp>

#include "backend/cpu/bf16_instructions.h"
#include "backend/cpu/block.h"
#include "backend/cpu/kernels.h"
#include "backend/matmul_operands.h"
#include "base/error.h"

namespace grappe::cpu {
namespace {

// Each call has an overhead, but several let more threads take part.
int64_t columns_per_call(int64_t columns) {
  constexpr int64_t kWantedCalls = 4;
  constexpr int64_t kFewestColumns = 128;
  return std::max(kFewestColumns, round_up(ceil_div(columns, kWantedCalls), 8));
}

// oneDNN's matmul primitive takes bf16, but has more overhead for each call than sgemm.
void multiply_by_primitive(const Block& x, const Block& weight, const Block& y) {
  using Type = dnnl::memory::data_type;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::memory left({{x.rows, x.columns}, Type::bf16, {x.stride, 1}}, engine, x.data);
  const dnnl::memory right({{weight.columns, weight.rows}, Type::bf16, {1, weight.stride}}, engine,
                           weight.data);
  const dnnl::memory out({{y.rows, y.columns}, Type::f32, {y.stride, 1}}, engine, y.data);
#if DNNL_VERSION_MAJOR < 3
  const dnnl::matmul::primitive_desc plan({left.get_desc(), right.get_desc(), out.get_desc()},
                                          engine);
#else
  const dnnl::matmul::primitive_desc plan(engine, left.get_desc(), right.get_desc(),
                                          out.get_desc());
#endif
  dnnl::stream stream(engine);
  dnnl::matmul(plan).execute(
      stream, {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, out}});
  stream.wait();
}

void multiply_columns(const MatmulOperands& matmul, Range columns, std::byte* workspace) {
  const Block x(matmul.a, {0, matmul.m}, {0, matmul.k});
  const Block weight(matmul.b, columns, {0, matmul.k});
  const Block y(matmul.c, {0, matmul.m}, columns);
  if (y.type == DType::f32) {
    dnnl::error::wrap_c_api(
        dnnl_sgemm('N', 'T', y.rows, y.columns, x.columns, 1, x.row<float>(0), x.stride,
                   weight.row<float>(0), weight.stride, 0, y.row<float>(0), y.stride),
        "sgemm");
    return;
  }
  const Block sums({workspace, DType::f32, matmul.m, matmul.n}, {0, matmul.m}, columns);
  multiply_by_primitive(x, weight, sums);
  for (int64_t row = 0; row < y.rows; ++row)
    cast_to_bf16(sums.row<float>(row), y.columns, y.row<uint16_t>(row));
}

}  // namespace

bool is_faster_by_onednn(const Launch& matmul) {
  return matmul.op.is<ops::Linear>() && matmul.outputs[0].rows <= 4 && !matmul.op.accumulates() &&
         (matmul.inputs[0].type != DType::bf16 || onednn_multiplies_bf16());
}

int64_t onednn_matmul_workspace(const Launch& launch, int /*threads*/) {
  const Operand& y = launch.outputs[0];
  return y.type == DType::f32 ? 0 : y.size() * size_of(DType::f32);
}

void onednn_matmul(const Launch& launch, const ThreadTeam& team) {
  const MatmulOperands matmul(launch);
  std::atomic<bool> failed = false;
  team.for_tiles(matmul.n, columns_per_call(matmul.n), [&](int64_t begin, int64_t end) {
    omp_set_num_threads(1);  // or oneDNN would start threads of its own
    try {
      multiply_columns(matmul, {begin, end}, launch.workspace);
    } catch (const std::exception&) {
      failed = true;  // no exception may leave a thread of the team
    }
  });
  if (failed) fail("{}: oneDNN could not multiply; memory may be short", launch.op.name());
}

}  // namespace grappe::cpu
