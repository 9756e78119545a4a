// Matmul through oneDNN. oneDNN's own threading splits the work by the thread count, sometimes
// along k, which changes the bits. So this file tiles the output by shape alone, and each tile is
// one single-threaded call.
#include <omp.h>

#include <atomic>
#include <dnnl.hpp>

#include "backend/cpu/block.h"
#include "backend/cpu/kernels.h"
#include "backend/matmul_operands.h"
#include "base/error.h"

namespace grappe::cpu {
namespace {

struct Tiling {
  // Large tiles spend least on packing; several of them let more threads take part.
  explicit Tiling(const MatmulOperands& matmul) : rows(matmul.m), columns(matmul.n) {
    constexpr int64_t kWantedTiles = 4;
    constexpr int64_t kMaxElements = int64_t{1024} * 1024;
    constexpr int64_t kMinSide = 128;
    int64_t row_cuts = 1;
    int64_t column_cuts = 1;
    while (std::max(rows, columns) >= 2 * kMinSide &&
           (row_cuts * column_cuts < kWantedTiles || rows * columns > kMaxElements)) {
      if (rows >= columns) {
        rows = round_up(ceil_div(matmul.m, row_cuts *= 2), 4);
      } else {
        columns = round_up(ceil_div(matmul.n, column_cuts *= 2), 8);
      }
    }
  }

  // For one thread: the sums of a result that is not fp32. A row is an odd number of cache lines,
  // so that rows do not evict each other.
  int64_t sum_stride() const { return round_up(columns, 32) + 16; }
  int64_t sum_bytes() const { return rows * sum_stride() * size_of(DType::f32); }

  int64_t rows;
  int64_t columns;
};

// oneDNN's matmul primitive takes bf16, but has more overhead for each call than sgemm.
void multiply_by_primitive(const MatmulOperands& operands, const Block& a, const Block& b,
                           const Block& c) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const auto wrap = [&](const Block& x, bool transposed) {
    using Dims = dnnl::memory::dims;
    const auto type =
        x.type == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
    return dnnl::memory({transposed ? Dims{x.columns, x.rows} : Dims{x.rows, x.columns}, type,
                         transposed ? Dims{1, x.stride} : Dims{x.stride, 1}},
                        engine, x.data);
  };
  const dnnl::memory left = wrap(a, operands.a_transposed);
  const dnnl::memory right = wrap(b, operands.b_transposed);
  const dnnl::memory out = wrap(c, false);
  dnnl::post_ops afterwards;
  if (operands.accumulate) afterwards.append_sum(1);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(afterwards);
#if DNNL_VERSION_MAJOR < 3
  const dnnl::matmul::primitive_desc plan({left.get_desc(), right.get_desc(), out.get_desc()},
                                          attributes, engine);
#else
  const dnnl::matmul::primitive_desc plan(engine, left.get_desc(), right.get_desc(), out.get_desc(),
                                          attributes);
#endif
  dnnl::stream stream(engine);
  dnnl::matmul(plan).execute(
      stream, {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, out}});
  stream.wait();
}

void multiply_by_sgemm(const MatmulOperands& operands, const Block& a, const Block& b,
                       const Block& c) {
  const dnnl_status_t status = dnnl_sgemm(
      operands.a_transposed ? 'T' : 'N', operands.b_transposed ? 'T' : 'N', c.rows, c.columns,
      operands.a_transposed ? a.rows : a.columns, 1, a.row<float>(0), a.stride, b.row<float>(0),
      b.stride, operands.accumulate ? 1 : 0, c.row<float>(0), c.stride);
  dnnl::error::wrap_c_api(status, "sgemm");
}

void multiply_tile(const MatmulOperands& operands, const Box& tile, const Operand& scratch) {
  const Block out(operands.c, tile.rows, tile.columns);
  const Block sums = out.type == DType::f32 ? out : Block(scratch, {0, out.rows}, {0, out.columns});
  (operands.a.type == DType::f32 ? multiply_by_sgemm : multiply_by_primitive)(
      operands, {operands.a, tile.rows, {0, operands.k}, operands.a_transposed},
      {operands.b, {0, operands.k}, tile.columns, operands.b_transposed}, sums);
  if (out.type == DType::f32) return;
  for (int64_t i = 0; i < out.rows; ++i)
    cast_to_bf16(sums.row<float>(i), out.columns, out.row<uint16_t>(i));
}

}  // namespace

int64_t onednn_matmul_workspace(const Launch& launch, int threads) {
  return threads * Tiling(MatmulOperands(launch)).sum_bytes();
}

void onednn_matmul(const Launch& launch, const ThreadTeam& team) {
  const MatmulOperands operands(launch);
  const Tiling tiling(operands);
  const int64_t across = ceil_div(operands.n, tiling.columns);
  std::atomic<bool> failed = false;
  team.for_each(ceil_div(operands.m, tiling.rows) * across, [&](int64_t item, int thread) {
    const int64_t row = item / across * tiling.rows;
    const int64_t column = item % across * tiling.columns;
    const Box tile{{row, std::min(operands.m, row + tiling.rows)},
                   {column, std::min(operands.n, column + tiling.columns)}};
    omp_set_num_threads(1);  // or oneDNN would start threads of its own
    try {
      multiply_tile(operands, tile,
                    {.data = launch.workspace + thread * tiling.sum_bytes(),
                     .type = DType::f32,
                     .rows = tiling.rows,
                     .columns = tiling.sum_stride()});
    } catch (const std::exception&) {
      failed = true;  // no exception may leave a thread of the team
    }
  });
  if (failed) fail("{}: oneDNN could not multiply; memory may be short", launch.op.name());
}

}  // namespace grappe::cpu
