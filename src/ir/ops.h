#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

namespace grappe {

// Every operand is a dense row-major matrix, and a row of an activation is one token. Signatures
// read (inputs) -> outputs; [x] is optional. An output marked + is added to where
// Attributes::accumulate is set, and one marked ! is always updated in place.
//
// qkv holds a token's query heads, then its key heads, then its value heads. Gradients of
// parameters are fp32 whatever the activations' type. With Attributes::isolates, the last input of
// rope, attention and their gradients is each token's position in its document.
enum class OpKind : uint8_t {
  embedding,               // (ids, table) -> x; zeros for ids outside this part of the table
  embedding_backward,      // (dx, ids) -> dtable+
  rms_norm,                // (x, w) -> y
  add_rms_norm,            // (a, b, w) -> y, a + b
  rms_norm_backward,       // (dy, x, w, [dx from other uses]) -> dx, dw+
  add,                     // (a, b) -> a + b
  linear,                  // (x, w) -> x w^T
  linear_input_gradient,   // (dy, w) -> dy w
  linear_weight_gradient,  // (dy, x) -> dw+
  add_bias,                // (x, bias) -> y
  bias_gradient,           // (dy) -> dbias+
  qk_norm,                 // (qkv, query w, key w) -> qkv
  qk_norm_backward,        // (dqkv, qkv, query w, key w) -> dqkv, dquery w+, dkey w+
  rope,                    // (qkv, table, [scalars, for the first position]) -> qkv
  rope_backward,           // (dqkv, table) -> dqkv
  attention,               // (qkv) -> y, log-sum-exp [sequences * heads, seq_len]
  attention_backward,      // (dy, qkv, y, log-sum-exp) -> dqkv
  cached_attention,        // (qkv, scalars) -> y, cache! [positions, key heads then value heads]
  swiglu,                  // (gate then up) -> y
  swiglu_backward,         // (dy, gate then up) -> dgate then dup
  convert,                 // (x) -> x in fp32

  // In graphs only: a program holds chunks of linear products and of the two ops after it.
  head_loss,      // (x, w, targets) -> [dx, dw+]
  softmax_stats,  // (logits, targets) -> one RowStats for each row
  cross_entropy,  // (logits, targets, scalars, [all tensor ranks' stats]) -> totals!, [dlogits]

  zero,          // () -> x
  to_fixed,      // (gradient, scalars) -> fixed-point gradient+, totals!
  sum_squares,   // (gradient, fp32 or fixed-point) -> totals!
  adamw,         // (gradient, scalars) -> master!, first moment!, second moment!, [bf16 weights]
  outer_update,  // (scalars) -> master! (the replicas' sum), anchor!, momentum!, [bf16 weights]

  // Members own rows as split_evenly deals them. A part may be a view of the whole.
  all_reduce,      // () -> x!
  all_gather,      // (own rows) -> all rows
  reduce_scatter,  // (all rows) -> sum of own rows
  send,            // (x) -> ()
  receive,         // () -> x

  wait,    // the compute stream waits for the instruction Attributes::wait_for
  commit,  // the host reads the totals here, and decides whether the rest runs
};

// The ranks that take part in a collective, as seen from one of them.
enum class Group : uint8_t {
  tensor,
  shard,    // ranks that divide one copy of the state
  replica,  // ranks that hold the same slice of it
  tied,     // the two ends of a pipeline, which both hold a tied embedding
  step,     // ranks that take the same optimizer step
  forward_out,
  forward_in,
  backward_out,
  backward_in,
};
constexpr int kGroupCount = static_cast<int>(Group::backward_in) + 1;
constexpr bool is_link(Group group) { return group >= Group::forward_out; }

struct Heads {
  int32_t query = 0;
  int32_t key_value = 0;
  int32_t size = 0;

  constexpr int64_t query_columns() const { return int64_t{query} * size; }
  constexpr int64_t key_columns() const { return int64_t{key_value} * size; }
  constexpr int64_t qkv_columns() const { return query_columns() + 2 * key_columns(); }
  constexpr int32_t group() const { return query / key_value; }
  auto operator<=>(const Heads&) const = default;
};

// Each op reads only the fields that concern it.
struct Attributes {
  Heads heads{};
  int32_t seq_len = 0;
  int32_t first_id = 0;     // of this rank's part of the vocabulary
  int32_t padding_id = -1;  // a row of the table that lookups do not train
  int32_t wait_for = -1;
  float eps = 0;
  bool accumulate = false;
  bool counts_loss = true;  // one rank of a tensor group reports the loss
  bool decays = false;
  bool masks_documents = false;  // a sequence holds several documents, which do not see each other
  bool deterministic = false;    // even where that is slower
  Group group = Group::tensor;
};

std::string_view name_of(OpKind kind);
std::string_view name_of(Group group);
bool is_communication(OpKind kind);
bool is_attention(OpKind kind);  // forward or backward, without a cache
bool is_matmul(OpKind kind);

// The input that the first output may overwrite, or -1. Kernels work with and without.
int overwritable_input(OpKind kind);

}  // namespace grappe
