// The reference of RoPE and of attention.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "backend/reference/tools.h"
#include "base/token.h"

namespace grappe::reference {

// Each row's position in its document.
inline std::vector<int32_t> positions_of(const Matrices& in, int32_t seq_len,
                                         bool masks_documents) {
  if (masks_documents) return in.back().as<int32_t>();
  std::vector<int32_t> positions(in[0].rows);
  for (int32_t row = 0; row < in[0].rows; ++row) positions[row] = row % seq_len;
  return positions;
}

inline void rotate(const ops::Rope& op, double direction, const Matrices& in, Matrix& y) {
  const Matrix& x = in[0];
  const Heads heads = op.heads;
  const std::vector<int32_t> positions = positions_of(in, op.seq_len, op.masks_documents);
  const int64_t half = in[1].columns / 2;
  y.values = x.values;
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t at = 0; at < heads.query_columns() + heads.key_columns(); at += heads.size) {
      for (int64_t i = 0; i < half; ++i) {
        const double cosine = in[1](positions[row], i);
        const double sine = direction * in[1](positions[row], half + i);
        y(row, at + i) = x(row, at + i) * cosine - x(row, at + half + i) * sine;
        y(row, at + half + i) = x(row, at + half + i) * cosine + x(row, at + i) * sine;
      }
    }
  }
}

inline void compute(const ops::Rope& op, const Matrices& in, Matrices& out) {
  rotate(op, 1, in, out[0]);
}

inline Example example(const ops::Rope& /*op*/, Draws& draw) {
  const Matrix qkv = draw.random(draw.rows, Draws::kHeads.qkv_columns());
  return {ops::Rope{.heads = Draws::kHeads, .seq_len = draw.length},
          {qkv, draw.random(draw.length, Draws::kHeads.size, DType::f32)},
          {unwritten(qkv)}};
}

inline void compute(const ops::RopeBackward& op, const Matrices& in, Matrices& out) {
  rotate(op.forward, -1, in, out[0]);
}

inline Example example(const ops::RopeBackward& /*op*/, Draws& draw) {
  Example rope = example(ops::Rope{}, draw);
  rope.op = ops::RopeBackward{rope.op.as<ops::Rope>()};
  return rope;
}

// Causal attention and its gradient, one query at a time.
struct AttentionLoop {
  AttentionLoop(const Matrix& qkv, const Matrix& dy, const ops::Attention& op,
                const std::vector<int32_t>& positions, const Matrix* sinks = nullptr)
      : y(filled(dy.rows, dy.columns, dy.type, 0)),
        log_totals(filled(dy.rows / op.seq_len * op.heads.query, op.seq_len, DType::f32, 0)),
        dqkv(filled(qkv.rows, qkv.columns, qkv.type, 0)) {
    const Heads heads = op.heads;
    const int64_t length = op.seq_len;
    for (int64_t row = 0; row < qkv.rows; ++row) {
      if (!op.queries().contains(row % length)) continue;
      const int64_t first =
          row + 1 - std::min(positions[row] + 1, op.window > 0 ? op.window : INT32_MAX);
      for (int64_t head = 0; head < heads.query; ++head) {
        const double sink = sinks != nullptr ? sinks->values[op.first_sink + head] : -HUGE_VAL;
        log_totals(row / length * heads.query + head, row % length) =
            attend(qkv, dy, op, {first, row + 1}, head, sink);
      }
    }
  }

  double attend(const Matrix& qkv, const Matrix& dy, const ops::Attention& op, Range keys,
                int64_t head, double sink) {
    const int64_t first = keys.begin;
    const int64_t row = keys.end - 1;
    const Heads heads = op.heads;
    const int64_t q = head * heads.size;
    const int64_t k = heads.query_columns() + head / (heads.query / heads.key_value) * heads.size;
    const int64_t v = k + heads.key_columns();
    const double scale = op.softmax_scale;
    std::vector<double> p(row + 1);
    std::vector<double> dp(row + 1);
    double total = std::exp(sink);
    for (int64_t j = first; j <= row; ++j) {
      for (int64_t i = 0; i < heads.size; ++i) {
        p[j] += qkv(row, q + i) * qkv(j, k + i) * scale;
        dp[j] += dy(row, q + i) * qkv(j, v + i);
      }
      p[j] = std::exp(p[j]);
      total += p[j];
    }
    double mean = 0;
    for (int64_t j = first; j <= row; ++j) {
      p[j] /= total;
      mean += p[j] * dp[j];
    }
    for (int64_t j = first; j <= row; ++j) {
      const double dscore = p[j] * (dp[j] - mean) * scale;
      for (int64_t i = 0; i < heads.size; ++i) {
        y(row, q + i) += p[j] * qkv(j, v + i);
        dqkv(j, v + i) += p[j] * dy(row, q + i);
        dqkv(row, q + i) += dscore * qkv(j, k + i);
        dqkv(j, k + i) += dscore * qkv(row, q + i);
      }
    }
    return std::log(total);
  }

  Matrix y;
  Matrix log_totals;
  Matrix dqkv;
};

// It differs from the default scale, so that a kernel which ignores it fails the test.
constexpr float kExampleSoftmaxScale = 0.125F;

inline void compute(const ops::Attention& op, const Matrices& in, Matrices& out) {
  const AttentionLoop loop(in[0], sums(out[0]), op,
                           positions_of(in, op.seq_len, op.masks_documents),
                           op.has_sinks ? &in[1] : nullptr);
  out = {loop.y, loop.log_totals};
}

inline Example example(const ops::Attention& /*op*/, Draws& draw) {
  constexpr Heads kHeads = Draws::kHeads;
  return {.op =
              ops::Attention{
                  .heads = kHeads, .seq_len = draw.length, .softmax_scale = kExampleSoftmaxScale},
          .inputs = {draw.random(draw.rows, kHeads.qkv_columns())},
          .outputs = {filled(draw.rows, kHeads.query_columns(), draw.type, NAN),
                      filled(draw.rows / draw.length * kHeads.query, draw.length, DType::f32, NAN)},
          .slack = 2};
}

inline void compute(const ops::AttentionBackward& op, const Matrices& in, Matrices& out) {
  const std::vector<int32_t> positions =
      positions_of(in, op.forward.seq_len, op.forward.masks_documents);
  out[0] = AttentionLoop(in[1], in[0], op.forward, positions).dqkv;
}

inline Example example(const ops::AttentionBackward& /*op*/, Draws& draw) {
  const Example forward = example(ops::Attention{}, draw);
  const Matrices results = answer(forward.op, forward.inputs, forward.outputs);
  const Matrix& qkv = forward.inputs[0];
  // The gradient starts from the rounded output, whose error the softmax magnifies.
  return {.op = ops::AttentionBackward{.forward = forward.op.as<ops::Attention>(),
                                       .deterministic = true},
          .inputs = {draw.random(qkv.rows, results[0].columns), qkv, results[0], results[1]},
          .outputs = {unwritten(qkv)},
          .slack = 10};
}

inline void compute(const ops::SinkGradient& op, const Matrices& in, Matrices& out) {
  const ops::Attention& attention = op.forward;
  const Heads heads = attention.heads;
  Matrix& dsinks = sums(out[0], op.accumulate);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    const int64_t position = row % attention.seq_len;
    for (int64_t i = 0; attention.queries().contains(position) && i < in[0].columns; ++i) {
      const int64_t sink = attention.first_sink + i / heads.size;
      const double log_total =
          in[2](row / attention.seq_len * heads.query + i / heads.size, position);
      dsinks(sink, 0) -= in[0](row, i) * in[1](row, i) * std::exp(in[3](sink, 0) - log_total);
    }
  }
}

inline Example example(const ops::SinkGradient& /*op*/, Draws& draw) {
  Example forward = example(ops::Attention{}, draw);
  auto& attention = forward.op.as<ops::Attention>();
  attention.has_sinks = true;
  attention.first_sink = 2;
  forward.inputs.push_back(draw.random(6, 1));
  Matrices results = answer(forward.op, forward.inputs, forward.outputs);
  for (Matrix& result : results) result.decode(result.encode());
  return {ops::SinkGradient{.forward = attention, .accumulate = true},
          {draw.random(draw.rows, results[0].columns), results[0], results[1], forward.inputs[1]},
          {draw.random(6, 1, DType::f32)}};
}

// Each row as attention over its whole sequence, in which only the last position has a query.
inline void compute(const ops::CachedAttention& op, const Matrices& in, Matrices& out) {
  const std::vector<int32_t> positions = in[1].as<int32_t>();
  const std::vector<int32_t> slots = in[2].as<int32_t>();
  const std::vector<int32_t> pages = in[3].as<int32_t>();
  const int64_t queries = op.heads.query_columns();
  const int64_t size = op.heads.size;
  // `column` counts over the key heads, and then the value heads.
  const auto cached = [&](int64_t slot, int64_t position, int64_t column) -> double& {
    const int64_t page = pages[slot * in[3].columns + position / ops::kPageTokens];
    const int64_t token = position % ops::kPageTokens;
    const int64_t head = column / size % op.heads.key_value;
    const bool is_key = column < op.heads.key_columns();
    return out[1](page * op.heads.key_value + head,
                  is_key ? column % size * ops::kPageTokens + token
                         : (ops::kPageTokens + token) * size + column % size);
  };
  sums(out[0]);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    if (slots[row] == kNoSlot) continue;
    for (int64_t i = queries; i < in[0].columns; ++i)
      cached(slots[row], positions[row], i - queries) = in[0](row, i);
    Matrix whole = filled(positions[row] + 1, in[0].columns, in[0].type, 0);
    set_each(whole, [&](int64_t position, int64_t i) {
      if (i >= queries) return cached(slots[row], position, i - queries);
      return position == positions[row] ? in[0](row, i) : 0;
    });
    const ops::Attention all{.heads = op.heads,
                             .seq_len = static_cast<int32_t>(whole.rows),
                             .softmax_scale = op.softmax_scale,
                             .window = op.window};
    const AttentionLoop loop(whole, filled(whole.rows, queries, whole.type, 0), all,
                             positions_of({whole}, all.seq_len, false),
                             in.size() > 4 ? &in[4] : nullptr);
    for (int64_t i = 0; i < queries; ++i) out[0](row, i) = loop.y(positions[row], i);
  }
}

// The positions and the slots of two sequences, with a row of padding at the end.
inline Matrices example_rows() {
  return {integers<int32_t>({15, 16, 0, 1, 0}, 1), integers<int32_t>({1, 1, 0, 0, kNoSlot}, 1)};
}

inline Example example(const ops::CachedAttention& /*op*/, Draws& draw) {
  constexpr Heads kHeads = Draws::kHeads;
  const ops::CachedAttention cached{
      .heads = kHeads, .pages = 3, .softmax_scale = kExampleSoftmaxScale};
  const Matrices rows = example_rows();
  return {cached,
          {draw.random(rows[0].rows, kHeads.qkv_columns()), rows[0], rows[1],
           integers<int32_t>({1, 0, 2, 0}, 2)},
          {filled(rows[0].rows, kHeads.query_columns(), draw.type, NAN),
           draw.random(cached.pages * kHeads.key_value, 2 * cached.key_columns())}};
}

}  // namespace grappe::reference
