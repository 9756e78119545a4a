// The gated delta rule and its gradient, chunk by chunk as matmuls in fp32, written once for the
// CPU and the GPU. A work item is one key head of one sequence, and a Team works on it: one thread
// of the CPU, or a thread block. Each of these calls has ended for the whole team when it returns:
//   each(m, body)                 calls body(i, j) for the elements of m
//   each_row(rows, body)          calls body(i)
//   sum_rows(m, term, use)        calls use(i, the sum of term(i, j) over a row of m)
//   multiply(a, b, c, accumulate) c = a b, or c += a b. Either a or b may be transposed()
//   read(from, stride, m) and write(m, to, stride) copy from and to an operand
//   invert(a, t)                  t = the inverse of (I - a), for a strictly lower triangular a
//
// For a chunk that begins with the state S, with a token in each row of Q, K, V and Y:
//   D[i, j] is the decay from token j to token i, or 0 unless j is i or before it in its document
//   e[i]    is the decay from S to token i, or 0 if a document has begun since
//   f[j]    is D[last, j]
//   T = inverse(I + beta (K K^T * D) below the diagonal)    R = V - e K S    U = T (beta R)
//   Y = e Q S + (Q K^T * D) U                               next S = e[last] S + (f K)^T U
#pragma once

#include <cmath>
#include <cstdint>

#include "backend/rows/row_tools.h"

namespace grappe {

// A matrix in the workspace. Its rows are padded to whole SIMD vectors.
struct Scratch {
  static constexpr int kRowUnit = 16;

  float* data = nullptr;
  int rows = 0;
  int columns = 0;
  int stride = 0;
  bool is_transposed = false;  // the other members are as stored

  constexpr float& operator()(int row, int column) const { return data[row * stride + column]; }
  constexpr Scratch transposed() const { return {data, rows, columns, stride, true}; }
};

struct DeltaRuleOperands {
  explicit DeltaRuleOperands(const Launch& launch)
      : op(launch.op.forward<ops::DeltaRule>()),
        is_backward(launch.op.is<ops::DeltaRuleBackward>()),
        items(launch.inputs[0].rows / op.seq_len * op.heads.keys),
        positions(launch.positions()),
        qkv(launch.inputs[0].data),
        gates(launch.inputs[1].as<float>()),
        y((is_backward ? launch.inputs[2] : launch.outputs[0]).data),
        states((is_backward ? launch.inputs[3] : launch.outputs[1]).data),
        dqkv(launch.outputs[0].data),
        dgates(launch.outputs[1].as<float>()) {}

  ops::DeltaRule op;
  bool is_backward;
  int64_t items;
  const int32_t* positions;
  std::byte* qkv;
  const float* gates;
  std::byte* y;  // or its gradient
  std::byte* states;
  std::byte* dqkv;  // these two are only for the backward pass
  float* dgates;
};

// One team's part of the workspace. Each matrix has a slot that is large enough for any of its
// kind.
class DeltaRuleScratch {
 public:
  // By token and key, by token and value, by two tokens, and by token.
  enum Slot : uint8_t {
    q,
    k,
    scaled,
    dq,
    dk,
    product,
    r,
    u,
    y,
    dy,
    du,
    w,
    qk,
    kk,
    decays,
    a,
    t,
    p,
    dp,
    dqk,
    dkk,
    query_scale,
    key_scale,
    beta,
    log_decay,
    e,
    f,
    dbeta,
    dlog_decay,
    sums,
    kSlots
  };

  constexpr DeltaRuleScratch(ops::DeltaHeads heads, float* memory)
      : heads_(heads), memory_(memory) {}

  constexpr Scratch matrix(Slot slot, int rows, int columns) const {
    return {memory_ + slot * slot_floats(), rows, columns, stride_of(columns)};
  }
  constexpr float* vector(Slot slot) const {
    return memory_ + query_scale * slot_floats() + (slot - query_scale) * side();
  }
  // There is one for each value head of the group, and then a spare one.
  constexpr Scratch state(int index) const {
    return {memory_ + states_begin() + index * state_floats(), heads_.key_size, heads_.value_size,
            stride_of(heads_.value_size)};
  }
  // Room for any of the matrices, for a team that must transpose one.
  constexpr float* spare() const { return memory_ + floats() - side() * side(); }
  constexpr int64_t floats() const {
    return states_begin() + (heads_.group() + 1) * state_floats() + side() * side();
  }

  static constexpr int stride_of(int columns) {
    return static_cast<int>(round_up(columns, Scratch::kRowUnit));
  }

 private:
  constexpr int64_t side() const {
    const int size = heads_.key_size > heads_.value_size ? heads_.key_size : heads_.value_size;
    return stride_of(size > ops::DeltaRule::kChunk ? size : ops::DeltaRule::kChunk);
  }
  constexpr int64_t slot_floats() const { return ops::DeltaRule::kChunk * side(); }
  constexpr int64_t state_floats() const {
    return int64_t{heads_.key_size} * stride_of(heads_.value_size);
  }
  constexpr int64_t states_begin() const {
    return query_scale * slot_floats() + (kSlots - query_scale) * side();
  }

  ops::DeltaHeads heads_;
  float* memory_;
};

// The work on one chunk of one item. T is the operands' type, which the Team converts.
template <class T, class Team>
class DeltaRuleChunk {
 public:
  GRAPPE_ROW_CODE DeltaRuleChunk(const DeltaRuleOperands& operands, const DeltaRuleScratch& scratch,
                                 const Team& team, int64_t item, int64_t chunk)
      : in_(operands), scratch_(scratch), team_(team) {
    const ops::DeltaRule& op = in_.op;
    const int64_t sequence = item / op.heads.keys;
    const int64_t first = chunk * ops::DeltaRule::kChunk;
    key_head_ = static_cast<int>(item % op.heads.keys);
    first_position_ = static_cast<int>(first);
    tokens_ = static_cast<int>(
        Range{first, first + ops::DeltaRule::kChunk}.intersect({0, op.seq_len}).size());
    first_row_ = sequence * op.seq_len + first;
    state_index_ = (sequence * op.chunks() + chunk) * op.heads.values;
  }

  // The scratch has each value head's state, before and after.
  GRAPPE_ROW_CODE void forward() {
    load_queries_and_keys();
    for (int member = 0; member < heads().group(); ++member) {
      const Scratch state = scratch_.state(member);
      head_ = key_head_ * heads().group() + member;
      team_.write(state, stored_state(), heads().value_size);
      solve(state);
      const Scratch y = by_value(S::y);
      team_.multiply(scaled_rows(S::q, S::e), state, y, false);
      team_.multiply(square(S::p), by_value(S::u), y, true);
      team_.write(y, head_of_y(), heads().value_columns());
      decay_over_chunk(state);
      team_.multiply(scaled_rows(S::k, S::f).transposed(), by_value(S::u), state, true);
    }
  }

  // The scratch has the gradient of each value head's state: after the chunk, and then before it.
  GRAPPE_ROW_CODE void backward() {
    load_queries_and_keys();
    for (const S::Slot slot : {S::dq, S::dk}) clear(by_key(slot));
    for (const S::Slot slot : {S::dqk, S::dkk}) clear(square(slot));
    const Scratch state = scratch_.state(heads().group());
    for (int member = 0; member < heads().group(); ++member) {
      const Scratch dstate = scratch_.state(member);
      head_ = key_head_ * heads().group() + member;
      team_.read(stored_state(), heads().value_size, state);
      solve(state);
      find_value_gradient(dstate);
      add_gradients_within_chunk();
      add_gradients_through_states(state, dstate);
      write_gate_gradients();
      decay_over_chunk(dstate);
      team_.multiply(scaled_rows(S::q, S::e).transposed(), by_value(S::dy), dstate, true);
      team_.multiply(scaled_rows(S::k, S::e, -1).transposed(), by_value(S::du), dstate, true);
    }
    const Scratch dkk = square(S::dkk);
    team_.multiply(square(S::dqk), by_key(S::k), by_key(S::dq), true);
    team_.multiply(square(S::dqk).transposed(), by_key(S::q), by_key(S::dk), true);
    team_.multiply(dkk, by_key(S::k), by_key(S::dk), true);
    team_.multiply(dkk.transposed(), by_key(S::k), by_key(S::dk), true);
    write_unnormalized(S::q, S::dq, S::query_scale, query_length(), query_column());
    write_unnormalized(S::k, S::dk, S::key_scale, 1, key_column());
  }

  GRAPPE_ROW_CODE void clear(Scratch m) const {
    team_.each(m, [=](int i, int j) { m(i, j) = 0; });
  }

 private:
  using S = DeltaRuleScratch;

  GRAPPE_ROW_CODE const ops::DeltaHeads& heads() const { return in_.op.heads; }
  GRAPPE_ROW_CODE Scratch by_key(S::Slot slot) const {
    return scratch_.matrix(slot, tokens_, heads().key_size);
  }
  GRAPPE_ROW_CODE Scratch by_value(S::Slot slot) const {
    return scratch_.matrix(slot, tokens_, heads().value_size);
  }
  GRAPPE_ROW_CODE Scratch square(S::Slot slot) const {
    return scratch_.matrix(slot, tokens_, tokens_);
  }
  GRAPPE_ROW_CODE float* vector(S::Slot slot) const { return scratch_.vector(slot); }

  GRAPPE_ROW_CODE int64_t query_column() const { return int64_t{key_head_} * heads().key_size; }
  GRAPPE_ROW_CODE int64_t key_column() const { return heads().key_columns() + query_column(); }
  GRAPPE_ROW_CODE int64_t value_column() const {
    return 2 * heads().key_columns() + int64_t{head_} * heads().value_size;
  }
  GRAPPE_ROW_CODE T* columns_of(std::byte* qkv, int64_t first) const {
    return reinterpret_cast<T*>(qkv) + first_row_ * heads().qkv_columns() + first;
  }
  GRAPPE_ROW_CODE T* head_of_y() const {
    return reinterpret_cast<T*>(in_.y) + (first_row_ * heads().values + head_) * heads().value_size;
  }
  GRAPPE_ROW_CODE T* stored_state() const {
    return reinterpret_cast<T*>(in_.states) +
           (state_index_ + head_) * heads().key_size * heads().value_size;
  }
  GRAPPE_ROW_CODE int64_t beta_index(int token) const {
    return (first_row_ + token) * 2 * heads().values + head_;
  }
  // Of a token in its document.
  GRAPPE_ROW_CODE int position(int token) const {
    return in_.positions != nullptr ? in_.positions[first_row_ + token] : first_position_ + token;
  }
  GRAPPE_ROW_CODE float query_length() const {
    return 1 / sqrtf(static_cast<float>(heads().key_size));
  }

  GRAPPE_ROW_CODE void load_normalized(S::Slot slot, S::Slot scales_slot, float length,
                                       int64_t column) const {
    const Scratch x = by_key(slot);
    float* scales = vector(scales_slot);
    team_.read(columns_of(in_.qkv, column), heads().qkv_columns(), x);
    team_.sum_rows(
        x, [=](int i, int j) { return x(i, j) * x(i, j); },
        [=](int i, float sum) { scales[i] = length / sqrtf(sum + ops::DeltaHeads::kLengthEps); });
    team_.each(x, [=](int i, int j) { x(i, j) *= scales[i]; });
  }

  GRAPPE_ROW_CODE void write_unnormalized(S::Slot slot, S::Slot gradient_slot, S::Slot scales_slot,
                                          float length, int64_t column) const {
    const Scratch x = by_key(slot);
    const Scratch dx = by_key(gradient_slot);
    const float* scales = vector(scales_slot);
    float* along = vector(S::sums);
    team_.sum_rows(
        x, [=](int i, int j) { return x(i, j) * dx(i, j); },
        [=](int i, float sum) { along[i] = sum / (length * length); });
    team_.each(dx, [=](int i, int j) { dx(i, j) = scales[i] * (dx(i, j) - along[i] * x(i, j)); });
    team_.write(dx, columns_of(in_.dqkv, column), heads().qkv_columns());
  }

  GRAPPE_ROW_CODE void load_queries_and_keys() const {
    load_normalized(S::q, S::query_scale, query_length(), query_column());
    load_normalized(S::k, S::key_scale, 1, key_column());
    team_.multiply(by_key(S::q), by_key(S::k).transposed(), square(S::qk), false);
    team_.multiply(by_key(S::k), by_key(S::k).transposed(), square(S::kk), false);
  }

  // The result is valid until the next call.
  GRAPPE_ROW_CODE Scratch scaled_rows(S::Slot slot, S::Slot factors_slot, float sign = 1) const {
    const Scratch x = by_key(slot);
    const Scratch scaled = by_key(S::scaled);
    const float* factors = vector(factors_slot);
    team_.each(scaled, [=](int i, int j) { scaled(i, j) = sign * factors[i] * x(i, j); });
    return scaled;
  }

  GRAPPE_ROW_CODE void decay_over_chunk(Scratch state) const {
    const float decay = vector(S::e)[tokens_ - 1];
    team_.each(state, [=](int i, int j) { state(i, j) *= decay; });
  }

  // Fills beta, D, e and f. Each decay sums only the logs that it spans: as a difference of two
  // long sums it would be less precise, and would depend on the documents before.
  GRAPPE_ROW_CODE void find_decays() const {
    const Scratch decays = square(S::decays);
    float* beta = vector(S::beta);
    float* logs = vector(S::log_decay);
    team_.each_row(tokens_, [&](int i) {
      beta[i] = in_.gates[beta_index(i)];
      logs[i] = in_.gates[beta_index(i) + heads().values];
    });
    clear(decays);
    team_.each_row(tokens_, [&](int i) {
      const int earliest = i - position(i);
      float sum = 0;
      for (int j = i; j >= 0 && j >= earliest; --j) {
        decays(i, j) = decay_of(sum);
        sum += logs[j];
      }
      vector(S::e)[i] = earliest < 0 ? decay_of(sum) : 0;
    });
    team_.each_row(tokens_, [&](int j) { vector(S::f)[j] = decays(tokens_ - 1, j); });
  }
  // Decays that are too small to matter become 0, since subnormal products are slow.
  GRAPPE_ROW_CODE static float decay_of(float log) { return log < -30 ? 0 : expf(log); }

  // Fills T, R, U and P = Q K^T * D.
  GRAPPE_ROW_CODE void solve(Scratch state) const {
    find_decays();
    const float* beta = vector(S::beta);
    const Scratch decays = square(S::decays);
    const Scratch qk = square(S::qk);
    const Scratch kk = square(S::kk);
    const Scratch a = square(S::a);
    const Scratch p = square(S::p);
    team_.each(a, [=](int i, int j) {
      a(i, j) = -beta[i] * kk(i, j) * decays(i, j);
      p(i, j) = qk(i, j) * decays(i, j);
    });
    team_.invert(a, square(S::t));
    const Scratch r = by_value(S::r);
    const Scratch w = by_value(S::w);
    team_.read(columns_of(in_.qkv, value_column()), heads().qkv_columns(), r);
    team_.multiply(scaled_rows(S::k, S::e, -1), state, r, true);
    team_.each(w, [=](int i, int j) { w(i, j) = beta[i] * r(i, j); });
    team_.multiply(square(S::t), w, by_value(S::u), false);
  }

  // Leaves the gradient of beta R in w, and that of V in du.
  GRAPPE_ROW_CODE void find_value_gradient(Scratch dstate) const {
    const Scratch du = by_value(S::du);
    const Scratch w = by_value(S::w);
    const Scratch r = by_value(S::r);
    const float* beta = vector(S::beta);
    float* dbeta = vector(S::dbeta);
    team_.read(head_of_y(), heads().value_columns(), by_value(S::dy));
    team_.multiply(square(S::p).transposed(), by_value(S::dy), du, false);
    team_.multiply(scaled_rows(S::k, S::f), dstate, du, true);
    team_.multiply(square(S::t).transposed(), du, w, false);
    team_.sum_rows(
        w, [=](int i, int j) { return w(i, j) * r(i, j); },
        [=](int i, float sum) { dbeta[i] = sum; });
    team_.each(du, [=](int i, int j) { du(i, j) = beta[i] * w(i, j); });
    team_.write(du, columns_of(in_.dqkv, value_column()), heads().qkv_columns());
  }

  // Adds to the gradients of Q K^T, K K^T and beta, and leaves that of log D in `a`.
  GRAPPE_ROW_CODE void add_gradients_within_chunk() const {
    const Scratch dp = square(S::dp);
    const Scratch da = square(S::a);
    const Scratch decays = square(S::decays);
    const Scratch qk = square(S::qk);
    const Scratch kk = square(S::kk);
    const Scratch dqk = square(S::dqk);
    const Scratch dkk = square(S::dkk);
    const float* beta = vector(S::beta);
    float* dbeta = vector(S::dbeta);
    team_.multiply(by_value(S::dy), by_value(S::u).transposed(), dp, false);
    team_.multiply(by_value(S::w), by_value(S::u).transposed(), da, false);
    team_.each_row(tokens_, [=](int i) { da(i, i) = 0; });
    team_.sum_rows(
        da, [=](int i, int j) { return da(i, j) * decays(i, j) * kk(i, j); },
        [=](int i, float sum) { dbeta[i] -= sum; });
    team_.each(da, [=](int i, int j) {
      const float of_qk = dp(i, j) * decays(i, j);
      const float of_kk = -beta[i] * da(i, j) * decays(i, j);
      dqk(i, j) += of_qk;
      dkk(i, j) += of_kk;
      da(i, j) = of_qk * qk(i, j) + of_kk * kk(i, j);
    });
  }

  // Adds factor[i] (left right^T)[i] to the gradient of x, and the gradient of the factor's log to
  // `dlogs`.
  GRAPPE_ROW_CODE void add_through_state(S::Slot left, Scratch right, S::Slot factors_slot,
                                         float sign, S::Slot x_slot, S::Slot dx_slot,
                                         float* dlogs) const {
    const Scratch product = by_key(S::product);
    const Scratch x = by_key(x_slot);
    const Scratch dx = by_key(dx_slot);
    const float* factors = vector(factors_slot);
    team_.multiply(by_value(left), right.transposed(), product, false);
    team_.sum_rows(
        x, [=](int i, int j) { return x(i, j) * product(i, j); },
        [=](int i, float sum) { dlogs[i] += sign * factors[i] * sum; });
    team_.each(dx, [=](int i, int j) { dx(i, j) += sign * factors[i] * product(i, j); });
  }

  // Leaves the gradient of log e in dlog_decay, and adds that of log f to the last row of `a`.
  GRAPPE_ROW_CODE void add_gradients_through_states(Scratch state, Scratch dstate) const {
    float* de = vector(S::dlog_decay);
    float* by_state_row = vector(S::sums);
    team_.sum_rows(
        state, [=](int i, int j) { return state(i, j) * dstate(i, j); },
        [=](int i, float sum) { by_state_row[i] = sum; });
    team_.each_row(tokens_, [&](int i) {
      float sum = 0;
      for (int row = 0; i == tokens_ - 1 && row < state.rows; ++row) sum += by_state_row[row];
      de[i] = vector(S::e)[i] * sum;
    });
    add_through_state(S::dy, state, S::e, 1, S::q, S::dq, de);
    add_through_state(S::du, state, S::e, -1, S::k, S::dk, de);
    add_through_state(S::u, dstate, S::f, 1, S::k, S::dk, &square(S::a)(tokens_ - 1, 0));
  }

  // Token t's decay is part of e[i] for i >= t, and of D[i, j] for j < t <= i.
  GRAPPE_ROW_CODE void write_gate_gradients() const {
    const Scratch dlogs = square(S::a);
    team_.each_row(tokens_, [&](int i) {
      float sum = vector(S::dlog_decay)[i];
      for (int t = 0; t <= i; ++t) {
        const float next = sum + dlogs(i, t);
        dlogs(i, t) = sum;
        sum = next;
      }
    });
    team_.each_row(tokens_, [&](int t) {
      float sum = 0;
      for (int i = t; i < tokens_; ++i) sum += dlogs(i, t);
      in_.dgates[beta_index(t)] = vector(S::dbeta)[t];
      in_.dgates[beta_index(t) + heads().values] = sum;
    });
  }

  const DeltaRuleOperands& in_;
  const DeltaRuleScratch& scratch_;
  const Team& team_;
  int key_head_ = 0;
  int head_ = 0;  // the value head that is being worked on
  int first_position_ = 0;
  int tokens_ = 0;
  int64_t first_row_ = 0;
  int64_t state_index_ = 0;
};

template <class T, bool kIsBackward, class Team>
GRAPPE_ROW_CODE void run_delta_rule(const DeltaRuleOperands& operands,
                                    const DeltaRuleScratch& scratch, const Team& team,
                                    int64_t item) {
  const int64_t chunks = operands.op.chunks();
  for (int64_t done = 0; done < chunks; ++done) {
    DeltaRuleChunk<T, Team> chunk(operands, scratch, team, item,
                                  kIsBackward ? chunks - 1 - done : done);
    for (int member = 0; done == 0 && member < operands.op.heads.group(); ++member)
      chunk.clear(scratch.state(member));
    if constexpr (kIsBackward) {
      chunk.backward();
    } else {
      chunk.forward();
    }
  }
}

}  // namespace grappe
