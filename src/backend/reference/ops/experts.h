// The reference of the ops on rows that are sorted by expert.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "backend/reference/tools.h"

namespace grappe::reference {

inline void compute(const ops::SortByExpert& op, const Matrices& in, Matrices& out) {
  const std::vector<int32_t> experts = in[0].as<int32_t>();
  const Range tokens = split_evenly(in[0].rows, op.chunks, op.chunk);
  std::vector<int32_t> rows(experts.size(), ops::kUnrouted);
  std::vector<int32_t> offsets = {0};
  for (int32_t expert = 0, next = 0; expert < op.experts; ++expert) {
    for (int64_t i = 0; i < std::ssize(experts); ++i) {
      if (experts[i] == expert && tokens.contains(i / in[0].columns)) rows[i] = next++;
    }
    offsets.push_back(next);
  }
  out = {integers(rows, in[0].columns), integers(offsets, op.experts + 1)};
}

// Of five experts, the third gets no token. The tokens' second half is in another chunk.
inline Example example(const ops::SortByExpert& /*op*/, Draws& draw) {
  std::vector<int32_t> experts;
  for (int32_t token = 0; token < draw.rows; ++token) {
    experts.push_back(token == 2 ? ops::kUnrouted : 3 + token % 3 / 2);
    experts.push_back(token == 2 ? ops::kUnrouted : token % 2);
  }
  return {ops::SortByExpert{.experts = 5, .chunks = 2},
          {integers(experts, 2)},
          {integers(experts, 2), integers(std::vector<int32_t>(6, -1), 6)}};
}

inline Matrix example_rows(Draws& draw) {
  const Example sort = example(ops::SortByExpert{}, draw);
  return answer(sort.op, sort.inputs, sort.outputs)[0];
}

inline void compute(const ops::ExpertOffsets& op, const Matrices& in, Matrices& out) {
  const std::vector<int32_t> all = in[0].as<int32_t>();
  const int64_t experts = (in[0].columns - 1) / in[0].rows;
  std::vector<int32_t> offsets = {0};
  for (int64_t expert = op.rank * experts; expert < (op.rank + 1) * experts; ++expert) {
    for (int64_t at = expert; at < std::ssize(all); at += in[0].columns)
      offsets.push_back(
          std::clamp(offsets.back() + all[at + 1] - all[at], offsets.back(), op.rows));
  }
  out[0] = integers(offsets, in[0].columns);
}

inline Example example(const ops::ExpertOffsets& /*op*/, Draws& /*draw*/) {
  return {ops::ExpertOffsets{.rank = 1, .rows = 20},
          {integers<int32_t>({0, 1, 4, 4, 10, 0, 0, 3, 8, 9}, 5)},
          {integers(std::vector<int32_t>(5, -1), 5)}};
}

// Calls visit(element of the tokens, element of the rows).
template <class Visit>
void for_each_copy(const Matrix& choices, bool by_choice, int64_t width, const Visit& visit) {
  const std::vector<int32_t> rows = choices.as<int32_t>();
  for (int64_t choice = 0; choice < std::ssize(rows); ++choice) {
    const int64_t token = by_choice ? choice : choice / choices.columns;
    for (int64_t i = 0; rows[choice] != ops::kUnrouted && i < width; ++i)
      visit(token * width + i, rows[choice] * width + i);
  }
}

inline void compute(const ops::Permute& op, const Matrices& in, Matrices& out) {
  for_each_copy(in[1], op.by_choice, out[0].columns,
                [&](int64_t token, int64_t row) { out[0].values[row] = in[0].values[token]; });
}

inline Example example(const ops::Permute& /*op*/, Draws& draw) {
  return {ops::Permute{.rows = static_cast<int32_t>(draw.rows)},
          {draw.activation(), example_rows(draw)},
          {draw.activation()}};
}

inline void compute(const ops::Unpermute& op, const Matrices& in, Matrices& out) {
  Matrix& y = sums(out[0], op.accumulate);
  for_each_copy(in[1], op.by_choice, in[0].columns,
                [&](int64_t token, int64_t row) { y.values[token] += in[0].values[row]; });
}

inline Example example(const ops::Unpermute& /*op*/, Draws& draw) {
  return {.op = ops::Unpermute{.rows = static_cast<int32_t>(draw.rows), .accumulate = true},
          .inputs = {draw.activation(), example_rows(draw)},
          .outputs = {draw.activation()},
          .slack = 2};
}

// Calls visit(expert, row) for the rows that the op works on.
template <class Visit>
void for_each_row(const ops::ExpertGroups& groups, const Matrix& of_offsets, const Visit& visit) {
  const std::vector<int32_t> offsets = of_offsets.as<int32_t>();
  for (int64_t group = 0; group + 1 < std::ssize(offsets); ++group) {
    if (groups.only_source >= 0 && group % groups.sources != groups.only_source) continue;
    for (int64_t row = offsets[group]; row < offsets[group + 1]; ++row)
      visit(group / groups.sources, row);
  }
}

// Three experts with two sources each, of which the second has no rows. All rows are in use.
struct ExampleGroups {
  explicit ExampleGroups(const Draws& draw)
      : groups{.experts = 3, .sources = 2, .even_rows = static_cast<int32_t>(draw.rows)},
        offsets(integers<int32_t>({0, 2, 5, 5, 5, 12, groups.even_rows}, 7)) {}

  ops::ExpertGroups groups;
  Matrix offsets;
};

inline void compute(const ops::GroupedLinear& op, const Matrices& in, Matrices& out) {
  for_each_row(op.groups, in[2], [&](int64_t expert, int64_t row) {
    for (int64_t j = 0; j < out[0].columns; ++j) {
      double& y = out[0](row, j);
      if (!op.accumulate) y = 0;
      for (int64_t i = 0; i < in[0].columns; ++i)
        y += in[0](row, i) * in[1](expert * out[0].columns + j, i);
    }
  });
}

inline Example example(const ops::GroupedLinear& /*op*/, Draws& draw) {
  const auto [groups, offsets] = ExampleGroups(draw);
  return {ops::GroupedLinear{groups},
          {draw.activation(), draw.random(int64_t{3} * 24, draw.width), offsets},
          {filled(draw.rows, 24, draw.type, NAN)}};
}

inline void compute(const ops::GroupedInputGradient& op, const Matrices& in, Matrices& out) {
  for_each_row(op.groups, in[2], [&](int64_t expert, int64_t row) {
    for (int64_t i = 0; i < out[0].columns; ++i) {
      double& dx = out[0](row, i);
      if (!op.accumulate) dx = 0;
      for (int64_t j = 0; j < in[0].columns; ++j)
        dx += in[0](row, j) * in[1](expert * in[0].columns + j, i);
    }
  });
}

inline Example example(const ops::GroupedInputGradient& /*op*/, Draws& draw) {
  const auto [groups, offsets] = ExampleGroups(draw);
  return {ops::GroupedInputGradient{groups},
          {draw.random(draw.rows, 24), draw.random(int64_t{3} * 24, draw.width), offsets},
          {filled(draw.rows, draw.width, draw.type, NAN)}};
}

inline void compute(const ops::GroupedWeightGradient& op, const Matrices& in, Matrices& out) {
  Matrix& dweight = sums(out[0], op.accumulate);
  for_each_row(op.groups, in[2], [&](int64_t expert, int64_t row) {
    for (int64_t j = 0; j < in[0].columns; ++j) {
      for (int64_t i = 0; i < in[1].columns; ++i)
        dweight(expert * in[0].columns + j, i) += in[0](row, j) * in[1](row, i);
    }
  });
}

inline Example example(const ops::GroupedWeightGradient& /*op*/, Draws& draw) {
  const auto [groups, offsets] = ExampleGroups(draw);
  return {ops::GroupedWeightGradient{groups},
          {draw.random(draw.rows, 24), draw.activation(), offsets},
          {filled(int64_t{3} * 24, draw.width, DType::f32, NAN)}};
}

inline double glu_of(const ops::Glu& glu, double gate, double up) {
  const double limit = glu.limit;
  gate = std::min(gate, limit);
  return gate * sigmoid(glu.sharpness * gate) * (std::clamp(up, -limit, limit) + glu.up_offset);
}

// Neither float type holds this limit, so no example lies on it.
inline constexpr ops::Glu kExampleGlu{.sharpness = 1.702F, .limit = 1.3F, .up_offset = 1};

inline void compute(const ops::ExpertGlu& op, const Matrices& in, Matrices& out) {
  const int64_t width = out[0].columns;
  for_each_row(op.groups, in[2], [&](int64_t /*expert*/, int64_t row) {
    for (int64_t i = 0; i < width; ++i)
      out[0](row, i) = in[1](row, 0) * glu_of(op.glu, in[0](row, i), in[0](row, width + i));
  });
}

inline Example example(const ops::ExpertGlu& /*op*/, Draws& draw) {
  const auto [groups, offsets] = ExampleGroups(draw);
  return {ops::ExpertGlu{.groups = groups, .glu = kExampleGlu},
          {draw.random(draw.rows, 2 * draw.width), draw.random(draw.rows, 1, DType::f32), offsets},
          {filled(draw.rows, draw.width, draw.type, NAN)}};
}

inline void compute(const ops::ExpertGluBackward& op, const Matrices& in, Matrices& out) {
  constexpr double kStep = 1e-8;
  const int64_t width = in[0].columns;
  for_each_row(op.groups, in[3], [&](int64_t /*expert*/, int64_t row) {
    out[1](row, 0) = 0;
    for (int64_t i = 0; i < width; ++i) {
      const auto moved = [&](double gate, double up) {
        return glu_of(op.glu, in[1](row, i) + gate, in[1](row, width + i) + up);
      };
      const double factor = in[0](row, i) * in[2](row, 0) / (2 * kStep);
      out[0](row, i) = factor * (moved(kStep, 0) - moved(-kStep, 0));
      out[0](row, width + i) = factor * (moved(0, kStep) - moved(0, -kStep));
      out[1](row, 0) += in[0](row, i) * moved(0, 0);
    }
  });
}

inline Example example(const ops::ExpertGluBackward& /*op*/, Draws& draw) {
  const Matrices in = example(ops::ExpertGlu{}, draw).inputs;
  return {ops::ExpertGluBackward{.groups = ExampleGroups(draw).groups, .glu = kExampleGlu},
          {draw.activation(), in[0], in[1], in[2]},
          {unwritten(in[0]), unwritten(in[1])}};
}

inline void compute(const ops::AddExpertBias& op, const Matrices& in, Matrices& out) {
  for_each_row(op.groups, in.back(), [&](int64_t expert, int64_t row) {
    const double factor = op.factor * (op.is_weighted ? in[2](row, 0) : 1);
    for (int64_t i = 0; i < in[0].columns; ++i)
      out[0](row, i) = in[0](row, i) + factor * in[1](expert * in[0].columns + i, 0);
  });
}

inline Example example(const ops::AddExpertBias& /*op*/, Draws& draw) {
  const auto [groups, offsets] = ExampleGroups(draw);
  const Matrix x = draw.activation();
  return {ops::AddExpertBias{.groups = groups, .is_weighted = true},
          {x, draw.random(3 * draw.width, 1), draw.random(draw.rows, 1, DType::f32), offsets},
          {unwritten(x)}};
}

inline void compute(const ops::ExpertBiasGradient& op, const Matrices& in, Matrices& out) {
  Matrix& dbias = sums(out[0], op.accumulate);
  for_each_row(op.groups, in.back(), [&](int64_t expert, int64_t row) {
    const double factor = op.factor * (op.is_weighted ? in[1](row, 0) : 1);
    for (int64_t i = 0; i < in[0].columns; ++i)
      dbias(expert * in[0].columns + i, 0) += factor * in[0](row, i);
  });
}

inline Example example(const ops::ExpertBiasGradient& /*op*/, Draws& draw) {
  auto [groups, offsets] = ExampleGroups(draw);
  groups.only_source = 1;
  return {ops::ExpertBiasGradient{.groups = groups, .is_weighted = true, .accumulate = true},
          {draw.activation(), draw.random(draw.rows, 1, DType::f32), offsets},
          {draw.random(3 * draw.width, 1, DType::f32)}};
}

inline void compute(const ops::ExpertBiasRowGradient& op, const Matrices& in, Matrices& out) {
  for_each_row(op.groups, in[2], [&](int64_t expert, int64_t row) {
    out[0](row, 0) = 0;
    for (int64_t i = 0; i < in[0].columns; ++i)
      out[0](row, 0) += op.factor * in[0](row, i) * in[1](expert * in[0].columns + i, 0);
  });
}

inline Example example(const ops::ExpertBiasRowGradient& /*op*/, Draws& draw) {
  const auto [groups, offsets] = ExampleGroups(draw);
  return {ops::ExpertBiasRowGradient{groups},
          {draw.activation(), draw.random(3 * draw.width, 1), offsets},
          {filled(draw.rows, 1, DType::f32, NAN)}};
}

}  // namespace grappe::reference
