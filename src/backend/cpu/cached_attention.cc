// Attention with a paged KV cache on the CPU, for decoding. It stores the new keys and values
// first. A work item is one key-value head of one row, whose query heads share each load from the
// cache.
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/cached_attention.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"
#include "base/token.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

using ops::kPageTokens;
constexpr int kMaxQueries = 4;  // that go through the cache together
static_assert(kPageTokens % kLanes == 0);

// A thread's scratch has this many floats for each of those queries: the query, then its scores.
int64_t scratch_floats(const Launch& launch) {
  return launch.op.as<ops::CachedAttention>().heads.size + launch.inputs[3].columns * kPageTokens;
}

template <class T>
class HeadOfRow {
 public:
  HeadOfRow(const Launch& launch, int64_t row, int64_t head)
      : launch_(launch),
        op_(launch.op.as<ops::CachedAttention>()),
        size_(op_.heads.size),
        row_(row),
        head_(head),
        slot_(launch.inputs[2].as<const int32_t>()[row]),
        visible_(op_.visible_from(launch.inputs[1].as<const int32_t>()[row])),
        stride_(scratch_floats(launch)) {}

  void store_key_and_value() const {
    if (slot_ == kNoSlot) return;
    const int64_t position = visible_.end - 1;
    const T* key = qkv() + op_.heads.query_columns() + head_ * size_;
    T* keys = keys_of(position / kPageTokens);
    for (int64_t i = 0; i < size_; ++i) keys[i * kPageTokens + position % kPageTokens] = key[i];
    std::copy_n(key + op_.heads.key_columns(), size_,
                keys + op_.key_columns() + position % kPageTokens * size_);
  }

  void attend(int thread) const {
    float* scratch = reinterpret_cast<float*>(launch_.workspace) + thread * stride_ * kMaxQueries;
    const Range queries = Range{head_, head_ + 1}.scaled(op_.heads.group());
    if (slot_ == kNoSlot) {
      std::fill_n(result(queries.begin), queries.size() * size_, T{});
      return;
    }
    for (int64_t first = queries.begin; first < queries.end; first += kMaxQueries) {
      switch (queries.end - first) {
        case 1: attend<1>(first, scratch); break;
        case 2: attend<2>(first, scratch); break;
        case 3: attend<3>(first, scratch); break;
        default: attend<kMaxQueries>(first, scratch);
      }
    }
  }

 private:
  const T* qkv() const { return launch_.inputs[0].as<const T>() + row_ * op_.heads.qkv_columns(); }
  T* result(int64_t query) const {
    return launch_.outputs[0].as<T>() + (row_ * op_.heads.query + query) * size_;
  }
  T* keys_of(int64_t page) const {
    const Operand& table = launch_.inputs[3];
    return launch_.outputs[1].as<T>() +
           op_.keys_at(table.as<const int32_t>()[slot_ * table.columns + page], head_);
  }
  Range pages() const {
    return {visible_.begin / kPageTokens, ceil_div(visible_.end, kPageTokens)};
  }

  template <int kQueries>
  void attend(int64_t first, float* scratch) const {
    for (int q = 0; q < kQueries; ++q)
      copy_converted(qkv() + (first + q) * size_, size_, scratch + q * stride_);
    float* scores = scratch + size_;
    for (int64_t page = pages().begin; page < pages().end; ++page)
      score_page<kQueries>(scratch, page, scores + page * kPageTokens);
    std::array<float, kQueries> totals{};
    for (int q = 0; q < kQueries; ++q) {
      const bool has_sink = launch_.inputs.size() > 4;
      const float sink =
          has_sink ? to_float(launch_.inputs[4].as<const T>()[first + q]) : -INFINITY;
      totals[q] = exponentiate(scores + q * stride_, sink);
    }
    const auto sum_columns = [&]<int kVectors>(int64_t column, auto lanes) HWY_ATTR {
      const auto sums = weighted_values<kQueries, kVectors>(scores, column, lanes);
      for (int i = 0; i < kQueries * kVectors; ++i) {
        store(sums[i] / splat(totals[i / kVectors]),
              result(first + i / kVectors) + column + i % kVectors * kLanes, lanes);
      }
    };
    constexpr int kWide = kLanes >= 16 ? 4 : 2;  // as many sums as the registers hold
    int64_t column = 0;
    for (; column + kWide * kLanes <= size_; column += kWide * kLanes)
      sum_columns.template operator()<kWide>(column, AllLanes{});
    for_lanes(column, size_,
              [&](int64_t i, auto n) HWY_ATTR { sum_columns.template operator()<1>(i, n); });
  }

  // The even and the odd dimensions have sums of their own, which hides the latency of each.
  template <int kQueries>
  HWY_INLINE void score_page(const float* queries, int64_t page, float* scores) const {
    const T* keys = keys_of(page);
    const T* values = keys + op_.key_columns();
    const T* next_keys = page + 1 < pages().end ? keys_of(page + 1) : keys;
    for (int64_t token = 0; token < kPageTokens; token += kLanes) {
      std::array<Floats, size_t{2} * kQueries> sums;  // NOLINT(*-member-init)
#pragma GCC unroll 8
      for (Floats& sum : sums) sum = splat(0);
      const auto add = [&](int64_t i, int parity) HWY_ATTR {
        const Floats key = load(keys + i * kPageTokens + token);
#pragma GCC unroll 4
        for (int q = 0; q < kQueries; ++q)
          sums[2 * q + parity] =
              hn::MulAdd(splat(queries[q * stride_ + i]), key, sums[2 * q + parity]);
      };
      for (int64_t i = 0; i + 1 < size_; i += 2) {
        __builtin_prefetch(next_keys + i * kPageTokens);
        __builtin_prefetch(values + i * kPageTokens, 0, 2);
        add(i, 0);
        add(i + 1, 1);
      }
      if (size_ % 2 != 0) add(size_ - 1, 0);
#pragma GCC unroll 4
      for (int q = 0; q < kQueries; ++q)
        store((sums[2 * q] + sums[2 * q + 1]) * splat(op_.softmax_scale),
              scores + q * stride_ + token);
    }
  }

  // Returns the sum of the results. The rest of the first and last page is another sequence's.
  float exponentiate(float* scores, float sink) const {
    const Range all = pages().scaled(kPageTokens);
    std::fill(scores + all.begin, scores + visible_.begin, -INFINITY);
    std::fill(scores + visible_.end, scores + all.end, -INFINITY);
    Floats most = splat(sink);
    for (int64_t i = all.begin; i < all.end; i += kLanes) most = hn::Max(most, load(scores + i));
    most = hn::MaxOfLanes(kFloats, most);
    Floats total = splat(0);
    for (int64_t i = all.begin; i < all.end; i += kLanes) {
      const Floats weight = exponential(load(scores + i) - most);
      store(weight, scores + i);
      total += weight;
    }
    return sum_of(total) + std::exp(sink - hn::GetLane(most));
  }

  template <int kQueries, int kVectors, class Lanes>
  HWY_INLINE auto weighted_values(const float* weights, int64_t column, Lanes lanes) const {
    std::array<Floats, size_t{kQueries} * kVectors> sums;  // NOLINT(*-member-init)
#pragma GCC unroll 16
    for (Floats& sum : sums) sum = splat(0);
    for (int64_t page = pages().begin; page < pages().end; ++page) {
      const T* values = keys_of(page) + op_.key_columns() + column;
      const Range tokens = Range{page, page + 1}.scaled(kPageTokens).intersect(visible_);
      for (int64_t token = tokens.begin; token < tokens.end; ++token) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          const Floats value =
              load(values + (token - page * kPageTokens) * size_ + v * kLanes, lanes);
#pragma GCC unroll 4
          for (int q = 0; q < kQueries; ++q) {
            Floats& sum = sums[q * kVectors + v];
            sum = hn::MulAdd(splat(weights[q * stride_ + token]), value, sum);
          }
        }
      }
    }
    return sums;
  }

  const Launch& launch_;
  ops::CachedAttention op_;
  int64_t size_;
  int64_t row_;
  int64_t head_;
  int64_t slot_;
  Range visible_;
  int64_t stride_;  // in the scratch, between queries
};

template <class T>
void cached_attention(const Launch& launch, const ThreadTeam& team) {
  const Heads heads = launch.op.as<ops::CachedAttention>().heads;
  const int64_t rows = launch.inputs[0].rows;
  team.for_tiles(rows, kPageTokens / 2, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t item = begin * heads.key_value; item < end * heads.key_value; ++item)
      HeadOfRow<T>(launch, item / heads.key_value, item % heads.key_value).store_key_and_value();
  });
  // The rows of a prompt follow one another, and so find their pages in the processor's cache.
  team.for_each(rows * heads.key_value, [&](int64_t item, int thread) HWY_ATTR {
    HeadOfRow<T>(launch, item % rows, item / rows).attend(thread);
  });
}

GRAPPE_TYPED_KERNEL(cached_attention, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(cached_attention)

int64_t cached_attention_workspace(const Launch& launch, int threads) {
  return threads * HWY_NAMESPACE::scratch_floats(launch) * HWY_NAMESPACE::kMaxQueries *
         size_of(DType::f32);
}

}  // namespace grappe::cpu
#endif
