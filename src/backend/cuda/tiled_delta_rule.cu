// The gated delta rule and its gradient on tensor cores, in bf16. The formulas and their letters
// are those of backend/chunked_delta_rule.h. Only the state passes from chunk to chunk, so:
//   factor_kernel    finds T and P, for all chunks at once;
//   the scans        carry the state, or its gradient, through a sequence in registers.
// tiled_delta_gradients.cu then finds the other gradients.
// Queries and keys stay as they are stored, and their scales go into the other factors.
#include "backend/cuda/tiled_delta_chunk.cuh"

// As in kernel_tools.cuh.
// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace grappe::cuda {
namespace {

constexpr int kScanColumns = kTileWarps * kFragment;  // of the values, for one block of a scan

struct FactorMemory {
  Tokens tokens;
  alignas(16) float transposed_a[kChunk][kChunk + 4];  // the padding spreads stores over the banks
};

__global__ void __launch_bounds__(kTileThreads) factor_kernel(TiledDeltaRule in) {
  Tokens& x = shared_memory_as<FactorMemory>().tokens;
  auto* a = shared_memory_as<FactorMemory>().transposed_a;
  const Chunk chunk = Chunk::of_block(in);
  x.read(in, chunk);

  const int first = warp_index() * kFragment;
  Sums<kFragment, kChunk> qk;
  Sums<kFragment, kChunk> kk;
  qk.add_dots(x.queries.from_row(first), x.keys);
  kk.add_dots(x.keys.from_row(first), x.keys);
  qk.each_with(kk, [&](Place at, float& p, float dot) {
    const int i = first + at.row;
    const float factor = x.decay(i, at.column) * x.key_scale[at.column];
    p *= factor * x.query_scale[i];
    a[at.column][i] = -x.beta[i] * x.key_scale[i] * factor * dot;
  });
  qk.store(chunk.p().from_row(first));
  __syncthreads();

  ChunkFactors& out = chunk.factors();
  const int j = thread_in_block() % kChunk;
  if (thread_in_block() >= kChunk) {
    out.tokens.beta[j] = x.beta[j];
    out.tokens.query_in[j] = x.query_scale[j] * x.e(j);
    out.tokens.key_in[j] = x.key_scale[j] * x.e(j);
    out.tokens.key_out[j] = x.key_scale[j] * x.f(j);
    if (j == kChunk - 1) out.decay = x.e(j);
    return;
  }
  // A thread finds a column of T by forward substitution.
  float column[kChunk];
#pragma unroll
  for (int i = 0; i < kChunk; ++i) column[i] = i == j ? 1 : 0;
#pragma unroll
  for (int m = 0; m < kChunk; ++m) {
    out.t[m * kChunk + j] = static_cast<Bf16>(column[m]);
#pragma unroll
    for (int i = m + 1; i < kChunk; ++i) column[i] = fmaf(a[m][i], column[m], column[i]);
  }
}

struct ScanMemory {
  struct Buffer {
    ByToken queries;
    ByToken keys;
    ByTwoTokens t;
    ByTwoTokens p;
    TokenFactors tokens;

    __device__ void fetch(const Chunk& chunk) {
      queries.fetch(chunk.queries());
      keys.fetch(chunk.keys());
      t.fetch(chunk.t());
      p.fetch(chunk.p());
      if (const unsigned at = 16 * threadIdx.x; at < sizeof tokens) {
        ptx::copy_async(reinterpret_cast<std::byte*>(&tokens) + at,
                        reinterpret_cast<std::byte*>(&chunk.factors().tokens) + at, true);
      }
    }
  };
  Buffer buffers[2];
};

// A scan works on transposes, with a warp's 16 value columns as rows. Each product is then the left
// factor of the next, and warps exchange nothing.
using State = Sums<kFragment, kHead>;
using Values = Sums<kFragment, kChunk>;

// Calls step(chunk, its buffer, the warp's first value column) for each chunk of a block's head.
template <class Step>
__device__ void scan(const TiledDeltaRule& in, bool is_reversed, const Step& step) {
  auto& memory = shared_memory_as<ScanMemory>();
  const auto parts = static_cast<unsigned>(ceil_div(in.op.heads.value_size, kScanColumns));
  const int first = static_cast<int>(blockIdx.x % parts) * kScanColumns + warp_index() * kFragment;
  const unsigned item = blockIdx.x / parts;
  const auto chunks = static_cast<int>(in.op.chunks());
  const auto chunk_at = [&](int done) {
    return Chunk(in, item / in.op.heads.values, is_reversed ? chunks - 1 - done : done,
                 static_cast<int>(item % in.op.heads.values));
  };
  memory.buffers[0].fetch(chunk_at(0));
  for (int done = 0; done < chunks; ++done) {
    await_tiles();  // it also frees the other buffer
    if (done + 1 < chunks) memory.buffers[(done + 1) % 2].fetch(chunk_at(done + 1));
    if (first < in.op.heads.value_size) step(chunk_at(done), memory.buffers[done % 2], first);
  }
}

// Each 8 x 8 square goes to the mirrored place, and is transposed itself.
template <int kColumns>
__device__ void store_transposed(Sums<kFragment, kColumns>& x, const GlobalTile& to) {
  GlobalTile rest = to.of_lane();
#pragma unroll
  for (auto& square : x.values[0]) {
    rest.set_pair(0, 0, ptx::transposed(ptx::bf16_pair(square[0], square[1])));
    rest.set_pair(0, 8, ptx::transposed(ptx::bf16_pair(square[2], square[3])));
    rest = rest.from_row(8);
  }
}

// The loads start at once, and only transposed() waits for them.
class PendingValues {
 public:
  __device__ explicit PendingValues(const GlobalTile& from) {
    GlobalTile rest = from.of_lane();
#pragma unroll
    for (auto& square : pairs_) {
      square[0] = rest.pair(0, 0);
      square[1] = rest.pair(0, 8);
      rest = rest.from_row(8);
    }
  }
  __device__ Values transposed() const {
    Values x;
    x.each_pair([&](Place at, float* pair) {
      const Floats<2> elements = elements_of(ptx::transposed(pairs_[at.lane_column / 8][at.slot]));
      pair[0] = elements[0];
      pair[1] = elements[1];
    });
    return x;
  }

 private:
  uint32_t pairs_[kChunk / 8][2];
};

__device__ void scale_tokens(Values& x, const float* factors) {
  x.each([&](Place at, float& value) { value *= factors[at.column]; });
}

__global__ void __launch_bounds__(kTileThreads) forward_scan_kernel(TiledDeltaRule in) {
  State state;
  scan(in, /*is_reversed=*/false, [&](const Chunk& chunk, ScanMemory::Buffer& x, int first) {
    const PendingValues values(chunk.values_in(in.qkv).from_column(first));
    const float decay = chunk.factors().decay;
    store_transposed(state, chunk.state_in(in.states).from_column(first));
    Values recalled;
    recalled.add_dots(state, x.keys);
    Values r = values.transposed();
    r.each_with(recalled, [&](Place at, float& value, float old) {
      value = x.tokens.beta[at.column] * fmaf(-x.tokens.key_in[at.column], old, value);
    });
    Values u;
    u.add_dots(r, x.t);
    Values y;
    y.add_dots(state, x.queries);
    scale_tokens(y, x.tokens.query_in);
    y.add_dots(u, x.p);
    store_transposed(y, chunk.outputs_in(in.y).from_column(first));
    state.each([&](Place /*at*/, float& value) { value *= decay; });
    scale_tokens(u, x.tokens.key_out);
    state.add_product(u, x.keys);
  });
}

__global__ void __launch_bounds__(kTileThreads) backward_scan_kernel(TiledDeltaRule in) {
  State dstate;
  scan(in, /*is_reversed=*/true, [&](const Chunk& chunk, ScanMemory::Buffer& x, int first) {
    const PendingValues gradients(chunk.outputs_in(in.y).from_column(first));
    const float decay = chunk.factors().decay;
    store_transposed(dstate, chunk.state_in(in.dstates).from_column(first));
    Values du;
    du.add_dots(dstate, x.keys);
    scale_tokens(du, x.tokens.key_out);
    Values dy = gradients.transposed();
    du.add_product(dy, x.p);
    dstate.each([&](Place /*at*/, float& value) { value *= decay; });
    scale_tokens(dy, x.tokens.query_in);
    dstate.add_product(dy, x.queries);
    Values w;
    w.add_product(du, x.t);
    store_transposed(w, chunk.outputs_in(in.w).from_column(first));
    scale_tokens(w, x.tokens.beta);
    store_transposed(w, chunk.values_in(in.dqkv).from_column(first));
    w.each([&](Place at, float& value) { value *= -x.tokens.key_in[at.column]; });
    dstate.add_product(w, x.keys);
  });
}

}  // namespace

void tiled_delta_rule(const Launch& launch, const Queue& queue) {
  const TiledDeltaSizes sizes(launch);
  auto* factors = reinterpret_cast<ChunkFactors*>(launch.workspace);
  auto* dstates = reinterpret_cast<Bf16*>(factors + sizes.chunks);
  const TiledDeltaRule in{DeltaRuleOperands(launch), factors, dstates, dstates + sizes.dstates,
                          dstates + sizes.dstates + sizes.w};
  start(queue, factor_kernel, tile_grid<FactorMemory>(sizes.chunks), in);
  start(queue, in.is_backward ? backward_scan_kernel : forward_scan_kernel,
        tile_grid<ScanMemory>(sizes.heads * ceil_div(in.op.heads.value_size, kScanColumns)), in);
  if (in.is_backward) find_chunk_gradients(in, sizes, queue);
}

}  // namespace grappe::cuda

// NOLINTEND(modernize-avoid-c-arrays)
