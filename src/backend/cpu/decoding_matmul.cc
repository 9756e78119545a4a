// The linear op for decoding. Each result is one dot product along the rows as they are stored, so
// nothing is packed, and a row's bits do not depend on the rows beside it.
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/decoding_matmul.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/packing-inl.h"
#include "backend/matmul_operands.h"
#include "base/token.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

// The block of results that is held in registers.
constexpr int kDotColumns = 4;
constexpr int kDotRows = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t kMaxPassRows = 64;      // of x, which stay in the cache while the weights pass by
constexpr int64_t kItemBytes = 64 << 10;  // of weights

using RowSums = std::array<Floats, kDotColumns>;

// Sums each vector's lanes.
HWY_INLINE std::array<float, kDotColumns> totals_of(const RowSums& s) {
  std::array<float, kDotColumns> totals;  // NOLINT(*-member-init)
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  const auto folded = [](Floats a, Floats b) HWY_ATTR {
    return hn::InterleaveLower(kFloats, a, b) + hn::InterleaveUpper(kFloats, a, b);
  };
  // Each block of four lanes then has a part of each of the four totals.
  const Floats blocks = folded(folded(s[0], s[2]), folded(s[1], s[3]));
  const hn::FixedTag<float, 8> eight;
  const hn::FixedTag<float, 4> four;
#if HWY_TARGET == HWY_AVX3
  const auto pairs = hn::LowerHalf(eight, blocks) + hn::UpperHalf(eight, blocks);
#else
  const auto pairs = hn::BitCast(eight, blocks);
#endif
  hn::StoreU(hn::LowerHalf(four, pairs) + hn::UpperHalf(four, pairs), four, totals.data());
#else
  for (int i = 0; i < kDotColumns; ++i) totals[i] = sum_of(s[i]);
#endif
  return totals;
}

template <class T, class Words>
class DotProducts {
 public:
  explicit DotProducts(const MatmulOperands& matmul) : matmul_(matmul), k_(matmul.k) {}

  void multiply(Range columns) {
    for (int64_t row = 0; row < matmul_.m;) {
      for (count_ = 0; row < matmul_.m && count_ < kMaxPassRows; ++row) {
        if (matmul_.targets == nullptr || matmul_.targets[row] != kNoTarget) rows_[count_++] = row;
      }
      for (int64_t column = columns.begin; column < columns.end; column += kSummedColumns)
        multiply_columns(columns.intersect({column, column + kSummedColumns}));
    }
  }

 private:
  static constexpr int64_t kStep = kLanes * Words::kTerms;
  static constexpr int64_t kSummedColumns = 16;  // that are stored together

  void multiply_columns(Range columns) {
    for (int64_t column = columns.begin; column < columns.end; column += kDotColumns) {
      // Each block of rows prefetches its share of the weights that come next.
      const int64_t blocks = std::max<int64_t>(1, ceil_div(count_, kDotRows));
      ahead_step_ = ceil_div(kDotColumns * kStep, blocks);
      ahead_ =
          matmul_.b.as<const T>() + std::min(column + int64_t{2} * kDotColumns, matmul_.n) * k_;
      for (int64_t first = 0; first < count_; first += kDotRows) {
        switch (std::min<int64_t>(count_ - first, kDotRows)) {
          case 1: multiply_block<1>(first, column); break;
          case 2: multiply_block<2>(first, column); break;
          case 3: multiply_block<3>(first, column); break;
          default: multiply_block<4>(first, column);
        }
      }
    }
    for (int64_t i = 0; i < count_; ++i) {
      T* y = matmul_.c.as<T>() + rows_[i] * matmul_.n + columns.begin;
      for_lanes(0, columns.size(), [&](int64_t at, auto n) HWY_ATTR {
        const Floats sum = load(&results_[i * kSummedColumns + at], n);
        store(matmul_.accumulate ? sum + load(y + at, n) : sum, y + at, n);
      });
    }
  }

  template <int kRows>
  HWY_INLINE void multiply_block(int64_t first, int64_t column) {
    std::array<const T*, kRows> x{};
    std::array<const T*, kDotColumns> weights{};
    std::array<RowSums, kRows> sums;  // NOLINT(*-member-init)
#pragma GCC unroll 4
    for (int c = 0; c < kDotColumns; ++c) {
      weights[c] = matmul_.b.as<const T>() + std::min(column + c, matmul_.n - 1) * k_;
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) sums[r][c] = splat(0);
    }
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) x[r] = matmul_.a.as<const T>() + rows_[first + r] * k_;
    const auto add_terms = [&](int64_t at, int64_t count) HWY_ATTR __attribute__((always_inline)) {
      RowSums words;  // NOLINT(*-member-init)
#pragma GCC unroll 4
      for (int c = 0; c < kDotColumns; ++c) words[c] = Words::load_terms(weights[c] + at, count);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        const Floats terms = Words::load_terms(x[r] + at, count);
#pragma GCC unroll 4
        for (int c = 0; c < kDotColumns; ++c) Words::multiply_add(terms, words[c], sums[r][c]);
      }
    };
    const T* ahead = ahead_;
    const int64_t ahead_step = ahead_step_;
    const int64_t k = k_;
    int64_t at = 0;
    for (; at + kStep <= k; at += kStep, ahead += ahead_step) {
      for (int64_t i = 0; i < ahead_step; i += 64 / sizeof(T)) __builtin_prefetch(ahead + i);
      add_terms(at, kStep);
    }
    ahead_ = ahead;
    if (at < k) add_terms(at, k - at);
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const std::array<float, kDotColumns> totals = totals_of(sums[r]);
      std::memcpy(&results_[(first + r) * kSummedColumns + column % kSummedColumns], totals.data(),
                  sizeof totals);
    }
  }

  const MatmulOperands& matmul_;
  int64_t k_;
  int64_t count_ = 0;                                         // of the rows in this pass
  std::array<int64_t, kMaxPassRows> rows_;                    // NOLINT(*-member-init)
  std::array<float, kMaxPassRows * kSummedColumns> results_;  // NOLINT(*-member-init)
  const T* ahead_ = nullptr;
  int64_t ahead_step_ = 0;
};

template <class T, class Words = Fp32Words>
void decoding_matmul(const Launch& launch, const ThreadTeam& team) {
  const MatmulOperands matmul(launch);
  const int64_t columns = round_up(1 + kItemBytes / (matmul.k * size_of(matmul.b.type)), 32);
  team.for_tiles(matmul.n, columns, [&](int64_t begin, int64_t end) HWY_ATTR {
    DotProducts<T, Words>(matmul).multiply({begin, end});
  });
}

GRAPPE_TYPED_KERNEL(decoding_matmul, inputs[0])
GRAPPE_BF16_PAIRS_KERNEL(decoding_matmul)

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(decoding_matmul)
GRAPPE_EXPORT_KERNEL(decoding_matmul_in_pairs)

}  // namespace grappe::cpu
#endif
