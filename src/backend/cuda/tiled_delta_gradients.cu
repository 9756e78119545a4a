// The tiled delta rule's gradients of the queries, the keys and the gates. Given the state before
// each chunk and its gradient after it, all chunks are independent.
#include "backend/cuda/tiled_delta_chunk.cuh"

// As in kernel_tools.cuh.
// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace grappe::cuda {
namespace {

struct GradientMemory {
  Tokens tokens;
  SharedTile<kHead, kHead> state;  // and later its gradient
  ByToken u;                       // at first, beta R
  // The gradients of the dots of stored queries and keys, and of two stored keys.
  ByTwoTokens dqk;
  ByTwoTokens dkk;
  float dlog_sums[kChunk];  // the gradient of Tokens::log2_decay, as a natural log
  float dlog_f[kChunk];
  float dlog_decay_by_warp[kTileWarps];  // of ChunkFactors::decay
};

// A warp takes 16 tokens of a chunk. Its steps are in the order of the functions.
class ChunkGradients {
 public:
  __device__ explicit ChunkGradients(const TiledDeltaRule& in)
      : in_(in),
        chunk_(Chunk::of_block(in)),
        memory_(shared_memory_as<GradientMemory>()),
        x_(memory_.tokens),
        first_(warp_index() * kFragment) {
    memory_.state.fetch(chunk_.state_in(in.states));
    x_.read(in, chunk_);
  }

  __device__ void recompute_u() {
    const GlobalTile values = chunk_.values_in(in_.qkv).from_row(first_);
    Wide r;
    r.add_product(x_.keys.from_row(first_), memory_.state);
    const PerRow key_in = per_row([&](int i) { return x_.key_scale[i] * x_.e(i); });
    r.each_pair([&](Place at, float* pair) {
      const float beta = x_.beta[first_ + at.row];
      const Floats<2> gradients = elements_of(w().pair(at));
      const Floats<2> wanted = elements_of(values.pair(at));
      for (int i = 0; i < 2; ++i) {
        const float recalled = key_in[at.slot] * pair[i];
        dbeta_[at.slot] = fmaf(gradients[i], wanted[i] - recalled, dbeta_[at.slot]);
        dlog_sums_[at.slot] = fmaf(-beta * gradients[i], recalled, dlog_sums_[at.slot]);
        pair[i] = beta * (wanted[i] - recalled);
      }
    });
    r.store(memory_.u.from_row(first_));
    __syncthreads();
    Wide u;
    u.add_product(chunk_.t().from_row(first_), memory_.u);
    __syncthreads();
    u.store(memory_.u.from_row(first_));
    __syncthreads();
  }

  __device__ void find_gradients_of_dots() {
    Square dlogs;  // of the decays between two tokens
    Square gradients;
    dlogs.add_dots(x_.queries.from_row(first_), x_.keys);
    gradients.add_dots(dy(), memory_.u);
    gradients.each_with(dlogs, [&](Place at, float& gradient, float& dot) {
      const int i = first_ + at.row;
      gradient *= x_.decay(i, at.column) * x_.query_scale[i] * x_.key_scale[at.column];
      dot *= at.column < i ? gradient : 0;
    });
    gradients.store(memory_.dqk.from_row(first_));

    Square dots;
    gradients = {};
    dots.add_dots(x_.keys.from_row(first_), x_.keys);
    gradients.add_dots(w(), memory_.u);
    gradients.each_with(dots, [&](Place at, float& gradient, float& dot) {
      const int i = first_ + at.row;
      const int j = at.column;
      gradient *= j < i ? -x_.decay(i, j) * x_.key_scale[i] * x_.key_scale[j] : 0;
      dbeta_[at.slot] = fmaf(gradient, dot, dbeta_[at.slot]);
      gradient *= x_.beta[i];
      dot *= gradient;
    });
    gradients.store(memory_.dkk.from_row(first_));

    // The log of D[i, j] is the sum up to i, less the sum up to j.
    dlogs.each_with(dots, [&](Place at, float& dlog, float of_keys) {
      dlog += of_keys;
      dlog_sums_[at.slot] += dlog;
    });
#pragma unroll
    for (int i = 0; i < kChunk / 4; ++i) {
      float sum = dlogs.values[0][i / 2][i % 2] + dlogs.values[0][i / 2][2 + i % 2];
      for (int distance = kQuad; distance < kLanes; distance *= 2)
        sum += __shfl_xor_sync(kAllLanes, sum, distance);
      if (lane_index() < kQuad)
        column_sums(warp_index())[i / 2 * 8 + first_own_column() + i % 2] = sum;
    }
    __syncthreads();
  }

  __device__ void write_query_gradients() {
    Wide dq;
    dq.add_dots(dy(), memory_.state);
    scale_rows(dq, per_row([&](int i) { return x_.query_scale[i] * x_.e(i); }));
    dlog_sums_ = dlog_sums_ + dots_with(dq, x_.queries);
    dq.add_product(memory_.dqk.from_row(first_), x_.keys);
    remove_radial_part(dq, x_.queries, x_.query_scale, static_cast<float>(in_.op.heads.key_size));
    dq.store(chunk_.head_gradients(0).from_row(first_));
  }

  __device__ void write_key_gradients() {
    Wide dk;
    dk.add_dots(w(), memory_.state);
    __syncthreads();
    memory_.state.fetch(chunk_.state_in(in_.dstates));
    scale_rows(dk, per_row([&](int i) { return -x_.beta[i] * x_.key_scale[i] * x_.e(i); }));
    await_tiles();
    Wide through_next;
    through_next.add_dots(memory_.u.from_row(first_), memory_.state);
    scale_rows(through_next, per_row([&](int i) { return x_.key_scale[i] * x_.f(i); }));
    share(dots_with(through_next, x_.keys), memory_.dlog_f);
    dk.each_with(through_next, [](Place /*at*/, float& sum, float term) { sum += term; });
    dk.add_product(TransposedColumns<kChunk>{memory_.dqk.from_row(0), first_}, x_.queries);
    dk.add_product(TransposedColumns<kChunk>{memory_.dkk.from_row(0), first_}, x_.keys);
    dk.add_product(memory_.dkk.from_row(first_), x_.keys);
    remove_radial_part(dk, x_.keys, x_.key_scale, 1);
    dk.store(chunk_.head_gradients(1).from_row(first_));
  }

  __device__ void write_gate_gradients() {
    const float of_decay = across_warp(state_dot_its_gradient(), Sum()) * x_.e(kChunk - 1);
    if (lane_index() == 0) memory_.dlog_decay_by_warp[warp_index()] = of_decay;
    share(dlog_sums_, memory_.dlog_sums);
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const float sum = across_warp(dbeta_[slot], Sum(), kQuad);
      const int token = first_ + row_of_slot(slot);
      if (leads_quad() && token < chunk_.tokens()) in_.dgates[chunk_.beta_index(token)] = sum;
    }
    __syncthreads();
    const int t = thread_in_block();
    for (int warp = 0; warp < kTileWarps && t < kChunk; ++warp)
      memory_.dlog_sums[t] -= column_sums(warp)[t];
    __syncthreads();
    if (t >= chunk_.tokens()) return;
    // Token t's log is in the sums from t on within its document, and in f[j] for j before t.
    const bool reaches_end = x_.start[kChunk - 1] <= t;
    float sum = 0;
    for (const float of_warp : memory_.dlog_decay_by_warp) sum += of_warp;
#pragma unroll 16
    for (int i = 0; i < kChunk; ++i) {
      if (i >= t && x_.start[i] <= t) sum += memory_.dlog_sums[i];
      if (i < t && reaches_end) sum += memory_.dlog_f[i];
    }
    in_.dgates[chunk_.log_decay_index(t)] = sum;
  }

 private:
  using Wide = Sums<kFragment, kHead>;
  using Square = Sums<kFragment, kChunk>;
  using PerRow = Floats<2>;  // for each of this lane's rows

  __device__ GlobalTile dy() const { return chunk_.outputs_in(in_.y).from_row(first_); }
  __device__ GlobalTile w() const { return chunk_.outputs_in(in_.w).from_row(first_); }
  __device__ static float* column_sums(int warp) {
    return block_scratch() + int64_t{warp} * kChunk;
  }

  template <class OfToken>
  __device__ PerRow per_row(const OfToken& of) const {
    return {{of(first_ + row_of_slot(0)), of(first_ + row_of_slot(1))}};
  }
  __device__ static void scale_rows(Wide& x, PerRow factors) {
    x.each([&](Place at, float& value) { value *= factors[at.slot]; });
  }
  // Over this lane's columns.
  __device__ PerRow dots_with(Wide& x, ByToken& other) const {
    PerRow dots{};
    x.each_pair([&](Place at, const float* pair) {
      const Floats<2> others = elements_of(other.from_row(first_).pair(at));
      for (int i = 0; i < 2; ++i) dots[at.slot] = fmaf(pair[i], others[i], dots[at.slot]);
    });
    return dots;
  }
  // Sums each row over its lanes, for the whole block to read.
  __device__ void share(PerRow parts, float* sums) const {
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const float sum = across_warp(parts[slot], Sum(), kQuad);
      if (leads_quad()) sums[first_ + row_of_slot(slot)] = sum;
    }
  }
  // The scaling to a fixed length passes no gradient along the vector itself.
  __device__ void remove_radial_part(Wide& gradient, ByToken& vectors, const float* scales,
                                     float size) const {
    PerRow along = dots_with(gradient, vectors);
    const PerRow factors = per_row([&](int i) { return scales[i] * scales[i] * size; });
    for (int slot = 0; slot < 2; ++slot)
      along[slot] = across_warp(along[slot], Sum(), kQuad) * factors[slot];
    gradient.each_pair([&](Place at, float* pair) {
      const Floats<2> own = elements_of(vectors.from_row(first_).pair(at));
      for (int i = 0; i < 2; ++i) pair[i] = fmaf(-along[at.slot], own[i], pair[i]);
    });
  }
  // This thread's part of it.
  __device__ float state_dot_its_gradient() const {
    const GlobalTile state = chunk_.state_in(in_.states);
    float dot = 0;
#pragma unroll 8
    for (int at = 8 * thread_in_block(); at < kHead * kHead; at += 8 * kTileThreads) {
      if (!state.has(at / kHead, at % kHead)) continue;
      const Floats<8> left = load<8>(state.address(at / kHead, at % kHead));
      const Floats<8> right = load<8>(memory_.state.from_row(0).address(at / kHead, at % kHead));
      for (int i = 0; i < 8; ++i) dot = fmaf(left[i], right[i], dot);
    }
    return dot;
  }

  const TiledDeltaRule& in_;
  Chunk chunk_;
  GradientMemory& memory_;
  Tokens& x_;
  int first_;
  PerRow dbeta_{};  // these two are this lane's parts of the sums
  PerRow dlog_sums_{};
};

__global__ void __launch_bounds__(kTileThreads) gradient_kernel(TiledDeltaRule in) {
  ChunkGradients gradients(in);
  gradients.recompute_u();
  gradients.find_gradients_of_dots();
  gradients.write_query_gradients();
  gradients.write_key_gradients();
  gradients.write_gate_gradients();
}

// The gradients of a query and a key are sums over the value heads that share them.
void sum_value_heads(const TiledDeltaRule& in, int64_t rows, const Queue& queue) {
  const ops::DeltaHeads heads = in.op.heads;
  const int packs = 2 * static_cast<int>(heads.key_columns()) / 8;
  for_each(queue, rows * packs, [=] __device__(int64_t item) {
    const int64_t row = item / packs;
    const int column = static_cast<int>(item - row * packs) * 8;
    store(sum_of_group(in.head_gradients + row * 2 * heads.state_rows(), column, heads.key_size,
                       heads.group()),
          reinterpret_cast<Bf16*>(in.dqkv) + row * heads.qkv_columns() + column);
  });
}

}  // namespace

void find_chunk_gradients(const TiledDeltaRule& in, const TiledDeltaSizes& sizes,
                          const Queue& queue) {
  start(queue, gradient_kernel, tile_grid<GradientMemory>(sizes.chunks), in);
  if (in.op.heads.group() > 1) sum_value_heads(in, sizes.rows, queue);
}

}  // namespace grappe::cuda

// NOLINTEND(modernize-avoid-c-arrays)
