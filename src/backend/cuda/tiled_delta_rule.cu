// The gated delta rule and its gradient on tensor cores, in bf16. The formulas and their letters
// are those of backend/chunked_delta_rule.h. Only the state passes from chunk to chunk, so:
//   factor_kernel    finds T and P, for all chunks at once;
//   the scans        carry the state, or its gradient, through a sequence in registers;
//   gradient_kernel  finds the other gradients, again for all chunks at once.
// Queries and keys stay as they are stored, and their scales go into the other factors.
#include "backend/chunked_delta_rule.h"
#include "backend/cuda/tiles.cuh"
#include "backend/tiled_delta_sizes.h"

// As in kernel_tools.cuh.
// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace grappe::cuda {
namespace {

constexpr int kChunk = ops::DeltaRule::kChunk;
constexpr int kHead = ops::DeltaHeads::kLargestTiled;  // smaller heads are padded
constexpr int kScanColumns = kTileWarps * kFragment;   // of the values, for one block of a scan

using ByToken = SharedTile<kChunk, kHead>;
using ByTwoTokens = SharedTile<kChunk, kChunk>;

struct alignas(16) TokenFactors {
  float beta[kChunk];
  float query_in[kChunk];  // the query's scale times e
  float key_in[kChunk];    // the key's scale times e
  float key_out[kChunk];   // the key's scale times f
};

// Of one chunk of one value head.
struct ChunkFactors {
  Bf16 t[kChunk * kChunk];
  Bf16 p[kChunk * kChunk];
  TokenFactors tokens;
  alignas(16) float decay;  // of the state, over the whole chunk
};
static_assert(sizeof(ChunkFactors) == TiledDeltaSizes::kChunkBytes);

struct TiledDeltaRule : DeltaRuleOperands {
  // The workspace has these in this order. The forward pass needs only the first.
  ChunkFactors* factors;
  Bf16* dstates;         // as the states, but after each chunk
  Bf16* w;               // the gradient of beta R, as y
  Bf16* head_gradients;  // [rows, queries and keys, value heads, key size]
};

// Where one chunk of one value head lies in the operands.
class Chunk {
 public:
  __device__ Chunk(const TiledDeltaRule& in, int64_t sequence, int64_t chunk, int head)
      : in_(in),
        index_((sequence * in.op.chunks() + chunk) * in.op.heads.values + head),
        first_row_(sequence * in.op.seq_len + chunk * kChunk),
        first_position_(static_cast<int>(chunk) * kChunk),
        tokens_(Min()(kChunk, in.op.seq_len - first_position_)),
        head_(head) {}
  __device__ static Chunk of_block(const TiledDeltaRule& in) {
    const auto chunks = static_cast<unsigned>(in.op.chunks());
    const unsigned chunk = blockIdx.x / in.op.heads.values;
    return {in, chunk / chunks, chunk % chunks, static_cast<int>(blockIdx.x % in.op.heads.values)};
  }

  __device__ int tokens() const { return tokens_; }
  __device__ ChunkFactors& factors() const { return in_.factors[index_]; }
  __device__ GlobalTile t() const { return {factors().t, kChunk, kChunk, kChunk}; }
  __device__ GlobalTile p() const { return {factors().p, kChunk, kChunk, kChunk}; }

  __device__ GlobalTile queries() const { return key_head(0, head_ / heads().group()); }
  __device__ GlobalTile keys() const { return key_head(heads().keys, head_ / heads().group()); }
  __device__ GlobalTile values_in(void* qkv) const {
    return part(qkv, heads().qkv_columns(), 2 * heads().key_columns() + value_column(),
                heads().value_size);
  }
  __device__ GlobalTile outputs_in(void* y) const {
    return part(y, heads().value_columns(), value_column(), heads().value_size);
  }
  __device__ GlobalTile state_in(void* states) const {
    return {static_cast<Bf16*>(states) + index_ * heads().key_size * heads().value_size,
            heads().value_size, heads().key_size, heads().value_size};
  }
  // Those of the queries are first, and then those of the keys.
  __device__ GlobalTile head_gradients(int which) const {
    const int64_t column = int64_t{which * heads().values + head_} * heads().key_size;
    return heads().group() == 1
               ? part(in_.dqkv, heads().qkv_columns(), column, heads().key_size)
               : part(in_.head_gradients, 2 * heads().state_rows(), column, heads().key_size);
  }

  __device__ int64_t beta_index(int token) const {
    return (first_row_ + token) * 2 * heads().values + head_;
  }
  __device__ int64_t log_decay_index(int token) const { return beta_index(token) + heads().values; }
  // Where a token's document begins, which may be before the chunk. Padding extends the last one.
  __device__ int start_of_document(int token) const {
    const int last = Min()(token, tokens_ - 1);
    return in_.positions != nullptr ? last - in_.positions[first_row_ + last] : -first_position_;
  }

 private:
  __device__ const ops::DeltaHeads& heads() const { return in_.op.heads; }
  __device__ int64_t value_column() const { return int64_t{head_} * heads().value_size; }
  __device__ GlobalTile part(void* matrix, int64_t stride, int64_t column, int columns) const {
    return {static_cast<Bf16*>(matrix) + first_row_ * stride + column, static_cast<int>(stride),
            tokens_, columns};
  }
  __device__ GlobalTile key_head(int first, int index) const {
    return part(in_.qkv, heads().qkv_columns(), int64_t{first + index} * heads().key_size,
                heads().key_size);
  }

  const TiledDeltaRule& in_;
  int64_t index_;
  int64_t first_row_;
  int first_position_;
  int tokens_;
  int head_;
};

// A chunk's queries, keys and gates, in shared memory.
struct Tokens {
  ByToken queries;
  ByToken keys;
  float query_scale[kChunk];
  float key_scale[kChunk];
  float beta[kChunk];
  float log2_decay[kChunk];  // summed from the start of the document or of the chunk
  int start[kChunk];

  // By the whole block. It ends with a barrier, and also awaits earlier fetches.
  __device__ void read(const TiledDeltaRule& in, const Chunk& chunk) {
    queries.fetch(chunk.queries());
    keys.fetch(chunk.keys());
    const int i = thread_in_block() % kChunk;
    const bool takes_query = thread_in_block() < kChunk;
    const bool exists = i < chunk.tokens();
    if (takes_query) {
      beta[i] = exists ? in.gates[chunk.beta_index(i)] : 0;
      start[i] = chunk.start_of_document(i);
    } else {
      // The limit changes no decay that matters, and keeps differences of the sums precise.
      const float log = exists ? in.gates[chunk.log_decay_index(i)] : 0;
      log2_decay[i] = (log < -30 ? -30 : log) * kLog2E;
    }
    await_tiles();
    float squares = 0;
    for (int column = 0; column < kHead; column += 8) {
      const Floats<8> x = load<8>((takes_query ? queries : keys).from_row(0).address(i, column));
      for (int j = 0; j < 8; ++j) squares = fmaf(x[j], x[j], squares);
    }
    const auto size = static_cast<float>(takes_query ? in.op.heads.key_size : 1);
    (takes_query ? query_scale : key_scale)[i] =
        1 / sqrtf((squares + ops::DeltaHeads::kLengthEps) * size);
    float sum = 0;
#pragma unroll 16
    for (int j = 0; j < kChunk; ++j) sum += j >= start[i] && j <= i ? log2_decay[j] : 0;
    __syncthreads();
    if (takes_query) log2_decay[i] = sum;
    __syncthreads();
  }

  __device__ float decay(int i, int j) const {
    return j >= start[i] && j <= i ? ptx::exp2(log2_decay[i] - log2_decay[j]) : 0;
  }
  __device__ float e(int i) const { return start[i] < 0 ? ptx::exp2(log2_decay[i]) : 0; }
  __device__ float f(int j) const { return decay(kChunk - 1, j); }
};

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

void tiled_delta_rule(const Launch& launch, const Queue& queue) {
  const TiledDeltaSizes sizes(launch);
  auto* factors = reinterpret_cast<ChunkFactors*>(launch.workspace);
  auto* dstates = reinterpret_cast<Bf16*>(factors + sizes.chunks);
  const TiledDeltaRule in{DeltaRuleOperands(launch), factors, dstates, dstates + sizes.dstates,
                          dstates + sizes.dstates + sizes.w};
  start(queue, factor_kernel, tile_grid<FactorMemory>(sizes.chunks), in);
  start(queue, in.is_backward ? backward_scan_kernel : forward_scan_kernel,
        tile_grid<ScanMemory>(sizes.heads * ceil_div(in.op.heads.value_size, kScanColumns)), in);
  if (!in.is_backward) return;
  start(queue, gradient_kernel, tile_grid<GradientMemory>(sizes.chunks), in);
  if (in.op.heads.group() > 1) sum_value_heads(in, sizes.rows, queue);
}

}  // namespace grappe::cuda

// NOLINTEND(modernize-avoid-c-arrays)
