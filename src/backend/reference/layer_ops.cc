#include <cmath>

#include "backend/reference/reference.h"

namespace grappe::reference {
namespace {

// An output that is summed into: it starts from zero, unless the op accumulates.
Matrix& sums(Matrix& output, bool accumulates = false) {
  if (!accumulates) std::ranges::fill(output.values, 0);
  return output;
}

template <class Value>
void set_each(Matrix& output, const Value& value) {
  for (int64_t i = 0; i < std::ssize(output.values); ++i)
    output.values[i] = value(i / output.columns, i % output.columns);
}

// Part of a row, as wide as the weight is long.
struct NormSpan {
  NormSpan(const Matrix& x, const Matrix& weight, int64_t row, int64_t first, double eps)
      : x(x), weight(weight), row(row), first(first) {
    for (int64_t i = 0; i < weight.rows; ++i) rms += std::pow(x(row, first + i), 2) / width;
    rms = std::sqrt(rms + eps);
  }

  void forward(Matrix& y) const {
    for (int64_t i = 0; i < weight.rows; ++i)
      y(row, first + i) = x(row, first + i) / rms * weight(i, 0);
  }

  void backward(const Matrix& dy, Matrix& dx, Matrix& dweight) const {
    double drms = 0;
    for (int64_t i = 0; i < weight.rows; ++i)
      drms -= dy(row, first + i) * weight(i, 0) * x(row, first + i) / (rms * rms);
    for (int64_t i = 0; i < weight.rows; ++i) {
      const double value = x(row, first + i);
      dx(row, first + i) = dy(row, first + i) * weight(i, 0) / rms + drms * value / width / rms;
      dweight(i, 0) += dy(row, first + i) * value / rms;
    }
  }

  const Matrix& x;
  const Matrix& weight;
  int64_t row;
  int64_t first;
  double width = static_cast<double>(weight.rows);
  double rms = 0;
};

void rms_norm(OpKind kind, const Matrices& in, Matrices& out, const Attributes& attributes) {
  const bool is_backward = kind == OpKind::rms_norm_backward;
  Matrix x = in[is_backward ? 1 : 0];
  if (kind == OpKind::add_rms_norm) {
    set_each(out[1], [&](int64_t row, int64_t i) { return x(row, i) + in[1](row, i); });
    x = out[1];
    x.decode(x.encode());  // the norm is of the sum as it is stored
  }
  if (is_backward) sums(out[1], attributes.accumulate);
  for (int64_t row = 0; row < x.rows; ++row) {
    const NormSpan span(x, in[kind == OpKind::rms_norm ? 1 : 2], row, 0, attributes.eps);
    is_backward ? span.backward(in[0], out[0], out[1]) : span.forward(out[0]);
  }
  if (in.size() == 4)
    set_each(out[0], [&](int64_t row, int64_t i) { return out[0](row, i) + in[3](row, i); });
}

void qk_norm(bool is_backward, const Matrices& in, Matrices& out, const Attributes& attributes) {
  const Heads heads = attributes.heads;
  const size_t x = is_backward ? 1 : 0;
  out[0].values = in[0].values;
  for (size_t i = 1; i < out.size(); ++i) sums(out[i], attributes.accumulate);
  for (int64_t row = 0; row < in[0].rows; ++row) {
    for (int64_t head = 0; head < heads.query + heads.key_value; ++head) {
      const size_t which = head < heads.query ? 1 : 2;
      const NormSpan span(in[x], in[x + which], row, head * heads.size, attributes.eps);
      is_backward ? span.backward(in[0], out[0], out[which]) : span.forward(out[0]);
    }
  }
}

void linear(OpKind kind, const Matrices& in, Matrix& out, bool accumulates) {
  const Matrix& a = in[0];
  const Matrix& b = in[1];
  sums(out, accumulates);
  for (int64_t row = 0; row < a.rows; ++row) {
    for (int64_t i = 0; i < a.columns; ++i) {
      const double factor = a(row, i);
      if (kind == OpKind::linear) {
        for (int64_t j = 0; j < b.rows; ++j) out(row, j) += factor * b(j, i);
      } else if (kind == OpKind::linear_input_gradient) {
        for (int64_t j = 0; j < b.columns; ++j) out(row, j) += factor * b(i, j);
      } else {
        for (int64_t j = 0; j < b.columns; ++j) out(i, j) += factor * b(row, j);
      }
    }
  }
}

void embedding(bool is_backward, const Matrices& in, Matrix& out, const Attributes& attributes) {
  const std::vector<int32_t> ids = in[is_backward ? 1 : 0].as<int32_t>();
  sums(out, attributes.accumulate);
  for (int64_t token = 0; token < std::ssize(ids); ++token) {
    const int64_t row = ids[token] - attributes.first_id;
    if (row < 0 || row >= (is_backward ? out : in[1]).rows) continue;
    for (int64_t i = 0; i < out.columns; ++i) {
      if (!is_backward) out(token, i) = in[1](row, i);
      if (is_backward && ids[token] != attributes.padding_id) out(row, i) += in[0](token, i);
    }
  }
}

// Of each row, within its document.
std::vector<int32_t> positions_of(const Matrices& in, const Attributes& attributes) {
  if (attributes.masks_documents) return in.back().as<int32_t>();
  std::vector<int32_t> positions(in[0].rows);
  for (int32_t row = 0; row < in[0].rows; ++row) positions[row] = row % attributes.seq_len;
  return positions;
}

void rope(double direction, const Matrices& in, Matrix& y, const Attributes& attributes) {
  const Matrix& x = in[0];
  const Heads heads = attributes.heads;
  const std::vector<int32_t> positions = positions_of(in, attributes);
  const int64_t first =
      in.size() > 2 && !attributes.masks_documents ? in[2].as<StepScalars>().at(0).position : 0;
  const int64_t half = heads.size / 2;
  y.values = x.values;
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t at = 0; at < heads.query_columns() + heads.key_columns(); at += heads.size) {
      for (int64_t i = 0; i < half; ++i) {
        const double cosine = in[1](first + positions[row], i);
        const double sine = direction * in[1](first + positions[row], half + i);
        y(row, at + i) = x(row, at + i) * cosine - x(row, at + half + i) * sine;
        y(row, at + half + i) = x(row, at + half + i) * cosine + x(row, at + i) * sine;
      }
    }
  }
}

void swiglu(bool is_backward, const Matrices& in, Matrix& out) {
  const Matrix& x = in.back();
  const int64_t width = x.columns / 2;
  set_each(out, [&](int64_t row, int64_t column) {
    const int64_t i = column % width;
    const double gate = x(row, i);
    const double sigmoid = 1 / (1 + std::exp(-gate));
    if (!is_backward) return gate * sigmoid * x(row, width + i);
    if (column >= width) return in[0](row, i) * gate * sigmoid;
    return in[0](row, i) * x(row, width + i) * (sigmoid + gate * sigmoid * (1 - sigmoid));
  });
}

// Causal attention and its gradient, one query at a time.
struct Attention {
  Attention(const Matrix& qkv, const Matrix& dy, Heads heads, int64_t length,
            const std::vector<int32_t>& positions)
      : y(filled(dy.rows, dy.columns, dy.type, 0)),
        log_totals(filled(dy.rows / length * heads.query, length, DType::f32, 0)),
        dqkv(filled(qkv.rows, qkv.columns, qkv.type, 0)) {
    for (int64_t row = 0; row < qkv.rows; ++row) {
      for (int64_t head = 0; head < heads.query; ++head) {
        log_totals(row / length * heads.query + head, row % length) =
            attend(qkv, dy, heads, row - positions[row], row, head);
      }
    }
  }

  double attend(const Matrix& qkv, const Matrix& dy, Heads heads, int64_t first, int64_t row,
                int64_t head) {
    const int64_t q = head * heads.size;
    const int64_t k = heads.query_columns() + head / (heads.query / heads.key_value) * heads.size;
    const int64_t v = k + heads.key_columns();
    const double scale = 1 / std::sqrt(heads.size);
    std::vector<double> p(row + 1);
    std::vector<double> dp(row + 1);
    double total = 0;
    for (int64_t j = first; j <= row; ++j) {
      for (int64_t i = 0; i < heads.size; ++i) {
        p[j] += qkv(row, q + i) * qkv(j, k + i) * scale;
        dp[j] += dy(row, q + i) * qkv(j, v + i);
      }
      total += p[j] = std::exp(p[j]);
    }
    double mean = 0;
    for (int64_t j = first; j <= row; ++j) mean += (p[j] /= total) * dp[j];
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

// As attention over all positions so far, of which the earlier ones have no query.
void cached_attention(const Matrices& in, Matrices& out, Heads heads) {
  const int64_t first = in[1].as<StepScalars>().at(0).position;
  const int64_t queries = heads.query_columns();
  Matrix& cache = out[1];
  Matrix whole = filled(first + in[0].rows, in[0].columns, in[0].type, 0);
  set_each(whole, [&](int64_t row, int64_t i) {
    if (row < first) return i < queries ? 0 : cache(row, i - queries);
    if (i >= queries) cache(row, i - queries) = in[0](row - first, i);
    return in[0](row - first, i);
  });
  const Attention plain(whole, filled(whole.rows, queries, whole.type, 0), heads, whole.rows,
                        positions_of({whole}, {.seq_len = static_cast<int32_t>(whole.rows)}));
  set_each(out[0], [&](int64_t row, int64_t i) { return plain.y(first + row, i); });
}

}  // namespace

bool answer_layer(OpKind kind, const Matrices& in, Matrices& out, const Attributes& attributes) {
  Matrix& y = out[0];
  switch (kind) {
    case OpKind::embedding:
    case OpKind::embedding_backward: embedding(kind != OpKind::embedding, in, y, attributes); break;
    case OpKind::rms_norm:
    case OpKind::add_rms_norm:
    case OpKind::rms_norm_backward: rms_norm(kind, in, out, attributes); break;
    case OpKind::qk_norm:
    case OpKind::qk_norm_backward: qk_norm(kind != OpKind::qk_norm, in, out, attributes); break;
    case OpKind::linear:
    case OpKind::linear_input_gradient:
    case OpKind::linear_weight_gradient: linear(kind, in, y, attributes.accumulate); break;
    case OpKind::rope:
    case OpKind::rope_backward: rope(kind == OpKind::rope ? 1 : -1, in, y, attributes); break;
    case OpKind::swiglu:
    case OpKind::swiglu_backward: swiglu(kind != OpKind::swiglu, in, y); break;
    case OpKind::cached_attention: cached_attention(in, out, attributes.heads); break;
    case OpKind::convert: y.values = in[0].values; break;
    case OpKind::zero: sums(y); break;
    case OpKind::add:
      set_each(y, [&](int64_t row, int64_t i) { return in[0](row, i) + in[1](row, i); });
      break;
    case OpKind::add_bias:
      set_each(y, [&](int64_t row, int64_t i) { return in[0](row, i) + in[1](i, 0); });
      break;
    case OpKind::bias_gradient:
      sums(y, attributes.accumulate);
      for (int64_t i = 0; i < std::ssize(in[0].values); ++i) y(i % y.rows, 0) += in[0].values[i];
      break;
    case OpKind::attention: {
      const Attention plain(in[0], sums(y), attributes.heads, attributes.seq_len,
                            positions_of(in, attributes));
      out = {plain.y, plain.log_totals};
      break;
    }
    case OpKind::attention_backward:
      y = Attention(in[1], in[0], attributes.heads, attributes.seq_len,
                    positions_of(in, attributes))
              .dqkv;
      break;
    default: return false;
  }
  return true;
}

}  // namespace grappe::reference
