#include <atomic>
#include <dnnl.hpp>

#include "backend/cpu/block.h"
#include "backend/cpu/kernels.h"
#include "backend/matmul_operands.h"
#include "base/error.h"

// oneDNN's own threading cuts a product by the thread count, at times along the sums, which changes
// the bits. So the output is cut here by shape, and each tile is one single-threaded call.

namespace grappe::cpu {
namespace {

bool multiplies_bf16() {
  const auto has = static_cast<unsigned>(dnnl_get_effective_cpu_isa());
  return (has & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
}

struct Tiling {
  // Large tiles spend least on packing; several of them let more threads take part.
  explicit Tiling(const MatmulOperands& matmul) : rows(matmul.m), columns(matmul.n) {
    constexpr int64_t kWantedTiles = 4;
    constexpr int64_t kMostElements = int64_t{1024} * 1024;
    constexpr int64_t kLeastSide = 128;
    int64_t row_cuts = 1;
    int64_t column_cuts = 1;
    while (std::max(rows, columns) >= 2 * kLeastSide &&
           (row_cuts * column_cuts < kWantedTiles || rows * columns > kMostElements)) {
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

// oneDNN's general product: it takes bf16, and costs more to start than sgemm.
void multiply_by_primitive(const MatmulOperands& p, const Block& a, const Block& b,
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
  const dnnl::memory left = wrap(a, p.a_transposed);
  const dnnl::memory right = wrap(b, p.b_transposed);
  const dnnl::memory out = wrap(c, false);
  dnnl::post_ops afterwards;
  if (p.accumulate) afterwards.append_sum(1);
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

void multiply_by_sgemm(const MatmulOperands& p, const Block& a, const Block& b, const Block& c) {
  const dnnl_status_t status =
      dnnl_sgemm(p.a_transposed ? 'T' : 'N', p.b_transposed ? 'T' : 'N', c.rows, c.columns,
                 p.a_transposed ? a.rows : a.columns, 1, a.row<float>(0), a.stride, b.row<float>(0),
                 b.stride, p.accumulate ? 1 : 0, c.row<float>(0), c.stride);
  dnnl::error::wrap_c_api(status, "sgemm");
}

void multiply_tile(const MatmulOperands& p, const Box& tile, const Operand& spare) {
  const Block out(p.c, tile.rows, tile.columns);
  const Block sums = out.type == DType::f32 ? out : Block(spare, {0, out.rows}, {0, out.columns});
  (p.a.type == DType::f32 ? multiply_by_sgemm : multiply_by_primitive)(
      p, {p.a, tile.rows, {0, p.k}, p.a_transposed}, {p.b, {0, p.k}, tile.columns, p.b_transposed},
      sums);
  if (out.type == DType::f32) return;
  for (int64_t i = 0; i < out.rows; ++i)
    cast_to_bf16(sums.row<float>(i), out.columns, out.row<uint16_t>(i));
}

}  // namespace

// oneDNN has the instructions that multiply bf16, and does not pack b for a few rows of a, which is
// what generating text asks for.
bool is_faster_by_onednn(const Launch& launch) {
  const MatmulOperands p(launch);
  return p.a.type == DType::bf16 ? multiplies_bf16() : p.b_transposed && p.m <= 4;
}

int64_t onednn_matmul_workspace(const Launch& launch, int threads) {
  return threads * Tiling(MatmulOperands(launch)).sum_bytes();
}

void onednn_matmul(const Launch& launch, const ThreadTeam& team) {
  const MatmulOperands p(launch);
  const Tiling tiling(p);
  const int64_t across = ceil_div(p.n, tiling.columns);
  std::atomic<bool> failed = false;
  team.for_each(ceil_div(p.m, tiling.rows) * across, [&](int64_t item, int thread) {
    const int64_t row = item / across * tiling.rows;
    const int64_t column = item % across * tiling.columns;
    const Box tile{{row, std::min(p.m, row + tiling.rows)},
                   {column, std::min(p.n, column + tiling.columns)}};
    try {
      multiply_tile(p, tile,
                    {launch.workspace + thread * tiling.sum_bytes(), DType::f32, tiling.rows,
                     tiling.sum_stride()});
    } catch (const std::exception&) {
      failed = true;  // no exception may leave a thread of the team
    }
  });
  if (failed) fail("{}: oneDNN could not multiply; memory may be short", launch.op.name());
}

}  // namespace grappe::cpu
