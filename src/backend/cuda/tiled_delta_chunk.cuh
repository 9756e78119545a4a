// One chunk of one value head, as the kernels of tiled_delta_rule.cu and tiled_delta_gradients.cu
// see it: where it lies in the operands and the workspace, and its tokens in shared memory.
#pragma once

#include "backend/chunked_delta_rule.h"
#include "backend/cuda/tiles.cuh"
#include "backend/tiled_delta_sizes.h"

// As in kernel_tools.cuh.
// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace grappe::cuda {

constexpr int kChunk = ops::DeltaRule::kChunk;
constexpr int kHead = ops::DeltaHeads::kLargestTiled;  // smaller heads are padded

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

// After the backward scan: writes the gradients of the queries, the keys and the gates.
void find_chunk_gradients(const TiledDeltaRule& in, const TiledDeltaSizes& sizes,
                          const Queue& queue);

}  // namespace grappe::cuda

// NOLINTEND(modernize-avoid-c-arrays)
