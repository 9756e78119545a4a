// The reference of the ops that rearrange heads. Each pair of an op and its gradient shares a list
// of the columns that it copies.
#pragma once

#include <cstdint>

#include "backend/reference/tools.h"

namespace grappe::reference {

inline int64_t selected_column(const ops::SelectColumns& op, int64_t column) {
  return column / op.count * op.stride + op.first + column % op.count;
}

inline void compute(const ops::SelectColumns& op, const Matrices& in, Matrices& out) {
  set_each(out[0], [&](int64_t row, int64_t i) { return in[0](row, selected_column(op, i)); });
}

inline constexpr ops::SelectColumns kExampleSelection{.stride = 50, .first = 3, .count = 37};

inline Example example(const ops::SelectColumns& /*op*/, Draws& draw) {
  return {
      kExampleSelection, {draw.random(draw.rows, 100)}, {filled(draw.rows, 74, draw.type, NAN)}};
}

inline void compute(const ops::SelectColumnsBackward& op, const Matrices& in, Matrices& out) {
  Matrix& dx = sums(out[0]);
  for (int64_t row = 0; row < dx.rows; ++row) {
    for (int64_t i = 0; i < in[0].columns; ++i)
      dx(row, selected_column(op.forward, i)) = in[0](row, i);
  }
}

inline Example example(const ops::SelectColumnsBackward& /*op*/, Draws& draw) {
  return {ops::SelectColumnsBackward{kExampleSelection},
          {draw.random(draw.rows, 74)},
          {filled(draw.rows, 100, draw.type, NAN)}};
}

// Calls visit(row, column of qkv, input, its column).
template <class Visit>
void for_each_joined(const ops::JoinLatentHeads& op, const Matrix& qkv, const Visit& visit) {
  const int64_t size = op.head_size();
  const int64_t heads = qkv.columns / 3 / size;
  for (int64_t at = 0; at < qkv.rows * heads; ++at) {
    const int64_t row = at / heads;
    const int64_t head = at % heads;
    const int64_t q = head * (op.plain + op.rotary);
    const int64_t kv = head * (op.plain + op.value);
    for (int64_t i = 0; i < op.rotary; ++i) {
      const int64_t place = op.is_interleaved ? i / 2 + i % 2 * (op.rotary / 2) : i;
      visit(row, head * size + place, 0, q + op.plain + i);
      visit(row, (heads + head) * size + place, 2, i);
    }
    for (int64_t i = 0; i < op.plain; ++i) {
      visit(row, head * size + op.rotary + i, 0, q + i);
      visit(row, (heads + head) * size + op.rotary + i, 1, kv + i);
    }
    for (int64_t i = 0; i < op.value; ++i)
      visit(row, (2 * heads + head) * size + i, 1, kv + op.plain + i);
  }
}

inline void compute(const ops::JoinLatentHeads& op, const Matrices& in, Matrices& out) {
  for_each_joined(op, sums(out[0]), [&](int64_t row, int64_t joined, int input, int64_t column) {
    out[0](row, joined) = in[input](row, column);
  });
}

inline Example example(const ops::JoinLatentHeads& /*op*/, Draws& draw) {
  return {ops::JoinLatentHeads{.plain = 33, .rotary = 6, .value = 20, .is_interleaved = true},
          {draw.random(draw.rows, 78), draw.random(draw.rows, 106), draw.random(draw.rows, 6)},
          {filled(draw.rows, 240, draw.type, NAN)}};
}

inline void compute(const ops::JoinLatentHeadsBackward& op, const Matrices& in, Matrices& out) {
  for (Matrix& each : out) sums(each);
  for_each_joined(op.forward, in[0], [&](int64_t row, int64_t joined, int input, int64_t column) {
    out[input](row, column) += in[0](row, joined);
  });
}

inline Example example(const ops::JoinLatentHeadsBackward& /*op*/, Draws& draw) {
  const Example forward = example(ops::JoinLatentHeads{}, draw);
  return {ops::JoinLatentHeadsBackward{forward.op.as<ops::JoinLatentHeads>()},
          {draw.random(draw.rows, 240)},
          forward.inputs};
}

// Calls visit(element of the tokens, element of the blocks).
template <class Visit>
void for_each_split(const ops::HeadSplit& split, const Matrix& x, const Visit& visit) {
  const Heads all = split.heads;
  const Heads own = split.local_heads();
  int64_t at = 0;
  for (int64_t row = 0; row < split.degree * x.rows; ++row) {
    const int64_t first_query = row / x.rows % split.head_groups * own.query;
    const auto copy_heads = [&](int64_t first, int64_t count) {
      for (int64_t i = 0; i < count * all.size; ++i)
        visit(row % x.rows * x.columns + first * all.size + i, at++);
    };
    copy_heads(first_query, own.query);
    if (!split.has_keys) continue;
    copy_heads(all.query + first_query / all.group(), own.key_value);
    copy_heads(all.query + all.key_value + first_query / all.group(), own.key_value);
  }
}

inline void compute(const ops::SplitHeads& op, const Matrices& in, Matrices& out) {
  for_each_split(op.split, in[0],
                 [&](int64_t whole, int64_t block) { out[0].values[block] = in[0].values[whole]; });
}

// Four groups of two ranks. Each key head goes to two groups.
inline constexpr ops::HeadSplit kExampleSplit{
    .heads = {.query = 4, .key_value = 2, .size = 6}, .degree = 8, .head_groups = 4};

inline Example example(const ops::SplitHeads& /*op*/, Draws& draw) {
  return {ops::SplitHeads{kExampleSplit}, {draw.random(5, 48)}, {filled(40, 18, draw.type, NAN)}};
}

inline void compute(const ops::MergeHeads& op, const Matrices& in, Matrices& out) {
  for_each_split(op.split, sums(out[0]), [&](int64_t whole, int64_t block) {
    out[0].values[whole] += in[0].values[block];
  });
}

inline Example example(const ops::MergeHeads& /*op*/, Draws& draw) {
  return {ops::MergeHeads{kExampleSplit}, {draw.random(40, 18)}, {filled(5, 48, draw.type, NAN)}};
}

}  // namespace grappe::reference
