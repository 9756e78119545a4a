// Tests the loss, gradient accumulation and optimizer ops against their fp64 references.

#include <cmath>

#include <numeric>
#include <set>
#include "backend/ops/op_test.h"
#include "base/range.h"

namespace grappe::test {
namespace {

constexpr float kLossScale = 0.25F;

StepTotals totals_in(const Matrix& matrix) { return matrix.as<StepTotals>().at(0); }

Matrix columns_of(const Matrix& whole, Range columns) {
  Matrix part = filled(whole.rows, columns.size(), whole.type, 0);
  for (int64_t i = 0; i < std::ssize(part.values); ++i) {
    part.values[i] = whole(i / part.columns, columns.begin + i % part.columns);
  }
  return part;
}

TEST_P(OpTest, CrossEntropyWholeAndInPartsOfTheVocabulary) {
  for (const int32_t width :
       {3, 101, 1536, 5003, 120'000}) {  // the last exceeds a GPU's shared memory
    Matrix logits = random(5, width, 4);
    logits(4, 1) = 200;  // beyond the range of fp32's exp
    const std::vector<int32_t> ids = {0, width - 1, kNoTarget, width / 2, 2};
    const Matrix targets = Matrix::of(ids, DType::i32);
    const Matrix settings = scalars({.loss_scale = kLossScale});
    const Matrices right = reference::answer(ops::CrossEntropy{}, {logits, targets, settings},
                                             {zero_totals(), logits});
    const double loss = totals_in(right[0]).loss_sum();

    const auto out = run(ops::CrossEntropy{}, {logits, targets, settings},
                         {zero_totals(), unwritten(logits)}, {0, 1});
    for (size_t i = 0; i < out.size(); ++i) expect_close(out[i], right[i]);
    EXPECT_EQ(run(ops::CrossEntropy{}, {logits, targets, settings}, {zero_totals()})[0].raw,
              out[0].raw);

    Matrix stats{3, logits.rows * kRowStatsFloats};
    for (int part = 0; part < 3; ++part) {
      const Range own = split_evenly(width, 3, part);
      const auto row =
          run(ops::SoftmaxStats{.first_id = static_cast<int32_t>(own.begin)},
              {columns_of(logits, own), targets}, {filled(1, stats.columns, DType::f32, NAN)});
      stats.values.insert(stats.values.end(), row[0].values.begin(), row[0].values.end());
    }
    for (int part = 0; part < 3; ++part) {
      const Range own = split_evenly(width, 3, part);
      const Matrix piece = columns_of(logits, own);
      const auto split = run(
          ops::CrossEntropy{.first_id = static_cast<int32_t>(own.begin), .counts_loss = part == 0},
          {piece, targets, settings, stats}, {zero_totals(), unwritten(piece)}, {0, 1});
      EXPECT_NEAR(totals_in(split[0]).loss_sum() / loss, part == 0 ? 1 : 0, 1e-6);
      expect_close(split[1], columns_of(right[1], own));
    }
  }
}

TEST_P(OpTest, ValuesThatAreNotFiniteAreCounted) {
  for (const double bad : {NAN, INFINITY}) {
    for (const int64_t at : {0, 40, 98}) {
      Matrix logits = random(1, 99);
      Matrix gradient = random(1, 99, DType::f32);
      logits(0, at) = gradient(0, at) = bad;
      const Matrix target = Matrix::of(std::vector<int32_t>{1}, DType::i32);
      EXPECT_GT(
          totals_in(run(ops::CrossEntropy{}, {logits, target, scalars({})}, {zero_totals()})[0])
              .invalid,
          0);
      EXPECT_GT(totals_in(run(ops::SumSquares{}, {gradient}, {zero_totals()})[0]).invalid, 0);
      const Matrix fixed = Matrix::of(std::vector<int64_t>(99), DType::i64);
      EXPECT_GT(totals_in(run(ops::ToFixedPoint{}, {gradient, scalars({.fixed_limit = 100})},
                              {fixed, zero_totals()})[1])
                    .invalid,
                0);
    }
  }
}

TEST_P(OpTest, FixedPointSumsAreExact) {
  for (const double deviation : {1e-12, 1e-3, 1e3}) {
    const Matrix gradient = random(40'003, 1, DType::f32, deviation);
    std::vector<int64_t> units;
    std::vector<int64_t> doubled;
    long double squares = 0;
    for (const double value : gradient.values) {
      units.push_back(std::llrint(value * kGradientUnitsPerOne));
      doubled.push_back(2 * units.back());
      squares += std::pow(static_cast<long double>(units.back()) / kGradientUnitsPerOne, 2);
    }
    const Matrix limit = scalars({.fixed_limit = 1e4});
    const auto once = run(ops::ToFixedPoint{}, {gradient, limit},
                          {Matrix::of(doubled, DType::i64), zero_totals()});
    EXPECT_EQ(once[0].as<int64_t>(), units);
    EXPECT_EQ(totals_in(once[1]).invalid, 0);
    EXPECT_EQ(run(ops::ToFixedPoint{.accumulate = true}, {gradient, limit}, once)[0].as<int64_t>(),
              doubled);
    EXPECT_EQ(run(ops::Add{}, {once[0], once[0]}, {once[0]})[0].as<int64_t>(), doubled);
    const Matrix low_limit = scalars({.fixed_limit = static_cast<float>(deviation)});
    EXPECT_GT(totals_in(run(ops::ToFixedPoint{}, {gradient, low_limit}, once)[1]).invalid, 0);

    const double whole =
        totals_in(run(ops::SumSquares{}, {once[0]}, {zero_totals()})[0]).squared_norm();
    EXPECT_NEAR(whole / static_cast<double>(squares), 1, 1e-13);
    const Matrix head = Matrix::of(std::vector(units.begin(), units.begin() + 1234), DType::i64);
    const Matrix tail = Matrix::of(std::vector(units.begin() + 1234, units.end()), DType::i64);
    EXPECT_EQ(totals_in(run(ops::SumSquares{}, {head},
                            run(ops::SumSquares{}, {tail}, {zero_totals()}))[0])
                  .squared_norm(),
              whole);
  }
}

TEST_P(OpTest, SumOfSquares) {
  for (const int64_t size : {1, 77, 70'001}) {
    expect_reference(ops::SumSquares{}, {random(size, 1, DType::f32, 1e-3)}, {zero_totals()});
  }
}

TEST_P(OpTest, AdamW) {
  const StepScalars s{.clip_scale = 0.5F,
                      .weight_keep = 0.9F,
                      .step_size = 0.3F,
                      .beta2 = 0.95F,
                      .one_minus_beta1 = 0.1F,
                      .one_minus_beta2 = 0.05F,
                      .root_scale = 1.5F,
                      .eps = 1e-2F};
  for (const bool decays : {false, true}) {
    const int64_t size = decays ? 33'003 : 5;
    const Matrix gradient = random(size, 1, DType::f32);
    std::vector state = {random(size, 1, DType::f32), random(size, 1, DType::f32),
                         random(size, 1, DType::f32)};
    for (double& value : state[2].values) value = std::abs(value);
    std::vector<int64_t> units;
    units.reserve(gradient.values.size());
    for (const double value : gradient.values)
      units.push_back(std::llrint(value * kGradientUnitsPerOne));
    if (type() == DType::bf16) state.push_back(filled(size, 1, type(), NAN));
    for (const Matrix& given : {gradient, Matrix::of(units, DType::i64)})
      expect_reference(ops::AdamW{.decays = decays}, {given, scalars(s)}, state);
  }
}

// All elements have the same moments, so the mean of those stored shows any bias of the rounding.
TEST_P(OpTest, NarrowMomentsAreRoundedWithoutBias) {
  constexpr int64_t kSize = 40'003;
  const bool is_bf16 = type() == DType::bf16;
  const auto zeros = [&](DType of_type) {
    Matrix moments = Matrix::of(std::vector<uint8_t>(kSize * size_of(of_type)), of_type);
    return is_bf16 ? filled(kSize, 1, of_type, 0) : moments;
  };
  const auto update = [&](const ops::TensorPosition& position, uint32_t key) {
    const StepScalars s{
        .step_size = 1, .one_minus_beta1 = 0.1F, .one_minus_beta2 = 0.05F, .rounding_key = key};
    return run(ops::AdamW{.position = position},
               {filled(kSize, 1, DType::f32, -0.0123), scalars(s)},
               {filled(kSize, 1, DType::f32, 0), zeros(is_bf16 ? DType::bf16 : DType::e5m2),
                zeros(is_bf16 ? DType::bf16 : DType::ue6m2)});
  };
  const auto values_of = [](const Matrix& moments) {
    std::vector<float> values(kSize);
    cast_to_f32(moments.type, moments.raw.data(), values);
    return values;
  };
  const Matrices out = update({}, 1);
  EXPECT_NEAR(out[0].values.back(), 0.1 / std::sqrt(0.05), 1e-6);  // by the unrounded moments
  for (const auto& [index, exact] : {std::pair(1, -0.00123), {2, 0.05 * 0.0123 * 0.0123}}) {
    const std::vector<float> values = values_of(out[index]);
    EXPECT_EQ(std::set(values.begin(), values.end()).size(), 2);
    EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / kSize / exact, 1,
                is_bf16 ? 1e-4 : 3e-3);
  }
  EXPECT_TRUE(update({}, 2)[1].raw != out[1].raw);

  // Columns 7 to 36 of a tensor that is 100 wide, from the box's element 5 on.
  const std::vector<float> whole = values_of(out[1]);
  const std::vector<float> part =
      values_of(update({.origin = 7, .first = 5, .box_columns = 30, .tensor_columns = 100}, 1)[1]);
  for (int64_t i = 5; i < 3000; ++i) ASSERT_EQ(part[i - 5], whole[i / 30 * 100 + 7 + i % 30]) << i;
}

TEST_P(OpTest, OuterUpdate) {
  std::vector state = {random(1003, 1, DType::f32), random(1003, 1, DType::f32),
                       random(1003, 1, DType::f32)};
  if (type() == DType::bf16) state.push_back(filled(1003, 1, type(), NAN));
  expect_reference(ops::OuterUpdate{},
                   {scalars({.outer_lr = 0.7F, .outer_momentum = 0.9F, .replica_weight = 0.25F})},
                   state);
}

}  // namespace
}  // namespace grappe::test
