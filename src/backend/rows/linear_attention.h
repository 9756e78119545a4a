// The row kernels of linear attention: the delta rule's gates, and the recurrent forms for
// decoding.
#pragma once

#include <cmath>
#include <cstdint>

#include "backend/rows/row_tools.h"
#include "base/token.h"

namespace grappe::rows {

GRAPPE_ROW_CODE inline float logistic(float x) { return 1 / (1 + expf(-x)); }
GRAPPE_ROW_CODE inline float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

template <class Runner>
void run(const ops::DeltaGates& /*op*/, const Launch& launch, const Runner& runner) {
  const Floats x(launch.inputs[0]);
  const Floats log_rates(launch.inputs[1]);
  const Floats bias(launch.inputs[2]);
  const Floats gates(launch.outputs[0]);
  const int64_t heads = x.columns() / 2;
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    set_run(lanes, gates, row, 0, heads, [&](int64_t head) { return logistic(x(row, head)); });
    set_run(lanes, gates, row, heads, heads, [&](int64_t head) {
      return -expf(log_rates(head)) * softplus(x(row, heads + head) + bias(head));
    });
  });
}

// An item is a head.
template <class Runner>
void run(const ops::DeltaGatesBackward& op, const Launch& launch, const Runner& runner) {
  const Floats x(launch.inputs[0]);
  const Floats log_rates(launch.inputs[1]);
  const Floats bias(launch.inputs[2]);
  const Floats dgates(launch.inputs[3]);
  const Floats dx(launch.outputs[0]);
  auto* dlog_rates = launch.outputs[1].as<float>();
  auto* dbias = launch.outputs[2].as<float>();
  const int64_t rows = launch.inputs[0].rows;
  const int64_t heads = x.columns() / 2;
  runner(heads, [=] GRAPPE_ROW_CODE(int64_t head, Runner::Lanes lanes) {
    const float rate = expf(log_rates(head));
    float rate_sum = 0;
    float bias_sum = 0;
    for (int64_t row = lanes.index(); row < rows; row += lanes.count()) {
      const float beta = logistic(x(row, head));
      dx.set(row, head, dgates(row, head) * beta * (1 - beta));
      const float a = x(row, heads + head) + bias(head);
      const float dsoftplus = -rate * dgates(row, heads + head);
      const float da = dsoftplus * logistic(a);
      dx.set(row, heads + head, da);
      rate_sum += dsoftplus * softplus(a);
      bias_sum += da;
    }
    rate_sum = lanes.sum(rate_sum);
    bias_sum = lanes.sum(bias_sum);
    if (lanes.index() > 0) return;
    dlog_rates[head] = op.accumulate ? dlog_rates[head] + rate_sum : rate_sum;
    dbias[head] = op.accumulate ? dbias[head] + bias_sum : bias_sum;
  });
}

// In the two kernels for decoding, an item takes this many columns through all new tokens.
constexpr int kDecodedColumns = 32;

template <class Runner>
void run(const ops::CachedConv& /*op*/, const Launch& launch, const Runner& runner) {
  const Floats x(launch.inputs[0]);
  const Floats weight(launch.inputs[1]);
  const auto* positions = launch.inputs[2].as<const int32_t>();
  const auto* slots = launch.inputs[3].as<const int32_t>();
  const Floats y(launch.outputs[0]);
  const Floats cache(launch.outputs[1]);
  const int64_t rows = launch.inputs[0].rows;
  const int64_t taps = weight.columns();
  runner(ceil_div(x.columns(), kDecodedColumns), [=] GRAPPE_ROW_CODE(int64_t tile,
                                                                     Runner::Lanes lanes) {
    const Range columns = Range{tile, tile + 1}.scaled(kDecodedColumns).intersect({0, x.columns()});
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t position = positions[row];
      const int64_t first = int64_t{slots[row]} * ops::kMaxConvTaps;
      const bool is_token = slots[row] != kNoSlot;
      for (int64_t i = columns.begin + lanes.index(); i < columns.end; i += lanes.count()) {
        if (is_token) cache.set(first + position % ops::kMaxConvTaps, i, x(row, i));
        float sum = 0;
        for (int64_t back = 0; is_token && back < taps && back <= position; ++back)
          sum +=
              weight(i, taps - 1 - back) * cache(first + (position - back) % ops::kMaxConvTaps, i);
        y.set(row, i, sum * logistic(sum));
      }
    }
  });
}

// Some columns of one head's state. They evolve independently of its other columns.
template <class Lanes>
class StateColumns {
 public:
  GRAPPE_ROW_CODE StateColumns(ops::DeltaHeads heads, int64_t item, float* states)
      : heads_(heads),
        head_(item / tiles(heads)),
        first_(item % tiles(heads) * kDecodedColumns),
        state_(states + head_ * heads.key_size * heads.value_size + first_) {
    const int64_t left = heads.value_size - first_;
    count_ = static_cast<int>(left < kDecodedColumns ? left : kDecodedColumns);
  }

  static constexpr int64_t tiles(ops::DeltaHeads heads) {
    return ceil_div(heads.value_size, kDecodedColumns);
  }

  GRAPPE_ROW_CODE void clear() const {
    for (int64_t i = 0; i < heads_.key_size; ++i)
      each([&](int j, int /*slot*/) { state(i)[j] = 0; });
  }

  GRAPPE_ROW_CODE void skip_token(Floats y, int64_t row) const {
    each([&](int j, int /*slot*/) { y.set(row, value_column(j), 0); });
  }

  GRAPPE_ROW_CODE void add_token(Floats qkv, Floats gates, Floats y, int64_t row) const {
    const int64_t query = head_ / heads_.group() * heads_.key_size;
    const int64_t key = heads_.key_columns() + query;
    const float query_scale =
        inverse_length(qkv, row, query) / sqrtf(static_cast<float>(heads_.key_size));
    const float key_scale = inverse_length(qkv, row, key);
    const float decay = expf(gates(row, heads_.values + head_));
    Slots change{};
    for (int64_t i = 0; i < heads_.key_size; ++i) {
      const float k = qkv(row, key + i) * key_scale;
      each([&](int j, int slot) { change[slot] += k * state(i)[j]; });
    }
    each([&](int j, int slot) {
      const float value = qkv(row, 2 * heads_.key_columns() + value_column(j));
      change[slot] = gates(row, head_) * (value - decay * change[slot]);
    });
    Slots sums{};
    for (int64_t i = 0; i < heads_.key_size; ++i) {
      const float k = qkv(row, key + i) * key_scale;
      const float q = qkv(row, query + i) * query_scale;
      each([&](int j, int slot) {
        state(i)[j] = decay * state(i)[j] + k * change[slot];
        sums[slot] += q * state(i)[j];
      });
    }
    each([&](int j, int slot) { y.set(row, value_column(j), sums[slot]); });
  }

 private:
  using Slots = std::array<float, kDecodedColumns / Lanes::count()>;

  // Calls body(column, slot) for this lane's columns.
  template <class Body>
  GRAPPE_ROW_CODE void each(const Body& body) const {
    if constexpr (Lanes::count() == kDecodedColumns) {
      if (Lanes::index() < count_) body(Lanes::index(), 0);
    } else {
      static_assert(Lanes::count() == 1);
      for (int j = 0; j < count_; ++j) body(j, j);
    }
  }
  GRAPPE_ROW_CODE float* state(int64_t row) const { return state_ + row * heads_.value_size; }
  GRAPPE_ROW_CODE int64_t value_column(int j) const {
    return head_ * heads_.value_size + first_ + j;
  }
  GRAPPE_ROW_CODE float inverse_length(Floats qkv, int64_t row, int64_t first) const {
    float squares = 0;
    for (int64_t i = Lanes::index(); i < heads_.key_size; i += Lanes::count())
      squares += qkv(row, first + i) * qkv(row, first + i);
    return 1 / sqrtf(Lanes::sum(squares) + ops::DeltaHeads::kLengthEps);
  }

  ops::DeltaHeads heads_;
  int64_t head_;
  int64_t first_;
  float* state_;
  int count_ = 0;
};

template <class Runner>
void run(const ops::CachedDeltaRule& op, const Launch& launch, const Runner& runner) {
  using Columns = StateColumns<typename Runner::Lanes>;
  const Floats qkv(launch.inputs[0]);
  const Floats gates(launch.inputs[1]);
  const auto* positions = launch.inputs[2].as<const int32_t>();
  const auto* slots = launch.inputs[3].as<const int32_t>();
  const Floats y(launch.outputs[0]);
  auto* states = launch.outputs[1].as<float>();
  const int64_t rows = launch.inputs[0].rows;
  runner(op.heads.values * Columns::tiles(op.heads),
         [=] GRAPPE_ROW_CODE(int64_t item, Runner::Lanes /*lanes*/) {
           for (int64_t row = 0; row < rows; ++row) {
             if (slots[row] == kNoSlot) {
               Columns(op.heads, item, states).skip_token(y, row);
               continue;
             }
             const Columns columns(
                 op.heads, item, states + slots[row] * op.heads.state_rows() * op.heads.value_size);
             if (positions[row] == 0) columns.clear();
             columns.add_token(qkv, gates, y, row);
           }
         });
}

}  // namespace grappe::rows
