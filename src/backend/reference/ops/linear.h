// The reference of the linear layer and of the embedding.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "backend/reference/tools.h"

namespace grappe::reference {

inline void compute(const ops::Linear& op, const Matrices& in, Matrices& out) {
  sums(out[0], op.accumulate);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t i = 0; i < in[0].columns; ++i) {
      for (int64_t j = 0; j < in[1].rows; ++j) out[0](row, j) += in[0](row, i) * in[1](j, i);
    }
  }
}

inline Example example(const ops::Linear& /*op*/, Draws& draw) {
  return {ops::Linear{},
          {draw.activation(), draw.random(2 * draw.width, draw.width)},
          {filled(draw.rows, 2 * draw.width, draw.type, NAN)}};
}

inline void compute(const ops::LinearInputGradient& op, const Matrices& in, Matrices& out) {
  sums(out[0], op.accumulate);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t i = 0; i < in[0].columns; ++i) {
      for (int64_t j = 0; j < in[1].columns; ++j) out[0](row, j) += in[0](row, i) * in[1](i, j);
    }
  }
}

inline Example example(const ops::LinearInputGradient& /*op*/, Draws& draw) {
  return {ops::LinearInputGradient{},
          {draw.random(draw.rows, 2 * draw.width), draw.random(2 * draw.width, draw.width)},
          {filled(draw.rows, draw.width, draw.type, NAN)}};
}

inline void compute(const ops::LinearWeightGradient& op, const Matrices& in, Matrices& out) {
  sums(out[0], op.accumulate);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t i = 0; i < in[0].columns; ++i) {
      for (int64_t j = 0; j < in[1].columns; ++j) out[0](i, j) += in[0](row, i) * in[1](row, j);
    }
  }
}

inline Example example(const ops::LinearWeightGradient& /*op*/, Draws& draw) {
  return {ops::LinearWeightGradient{.accumulate = true},
          {draw.random(draw.rows, 2 * draw.width), draw.activation()},
          {draw.random(2 * draw.width, draw.width, DType::f32)}};
}

inline void compute(const ops::Embedding& op, const Matrices& in, Matrices& out) {
  const std::vector<int32_t> ids = in[0].as<int32_t>();
  set_each(out[0], [&](int64_t token, int64_t i) {
    const int64_t row = ids[token] - op.first_id;
    return row >= 0 && row < in[1].rows ? in[1](row, i) : 0;
  });
}

inline Example example(const ops::Embedding& /*op*/, Draws& draw) {
  return {ops::Embedding{},
          {draw.ids(), draw.random(2 * draw.width, draw.width)},
          {filled(draw.rows, draw.width, draw.type, NAN)}};
}

inline void compute(const ops::EmbeddingBackward& op, const Matrices& in, Matrices& out) {
  const std::vector<int32_t> ids = in[1].as<int32_t>();
  Matrix& dtable = sums(out[0], op.accumulate);
  for (int64_t token = 0; token < std::ssize(ids); ++token) {
    const int64_t row = ids[token] - op.forward.first_id;
    if (row < 0 || row >= dtable.rows || ids[token] == op.forward.padding_id) continue;
    for (int64_t i = 0; i < dtable.columns; ++i) dtable(row, i) += in[0](token, i);
  }
}

inline Example example(const ops::EmbeddingBackward& /*op*/, Draws& draw) {
  return {ops::EmbeddingBackward{},
          {draw.activation(), draw.ids()},
          {draw.random(2 * draw.width, draw.width, DType::f32)}};
}

}  // namespace grappe::reference
