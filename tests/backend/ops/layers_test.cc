// Tests each layer op against its fp64 reference, on sizes that fit no vector or tile and on some
// that do.

#include <array>
#include <cmath>
#include <set>

#include <gmock/gmock.h>

#include "backend/ops/op_test.h"
#include "health/checks/self_test.h"

namespace grappe::test {
namespace {

constexpr float kEps = 1e-5F;
constexpr std::array<std::pair<int64_t, int64_t>, 6> kSizes = {
    {{0, 8}, {1, 1}, {7, 13}, {67, 64}, {35, 1043}, {18, 2176}}};
constexpr std::array<Heads, 3> kHeads = {{{1, 1, 2}, {6, 2, 10}, {4, 1, 64}}};

TEST_P(OpTest, RmsNorm) {
  for (const auto& [rows, width] : kSizes) {
    if (width == 1) continue;  // its gradient is all cancellation
    const Matrix a = random(rows, width);
    const Matrix b = random(rows, width);
    const Matrix dy = random(rows, width);
    const Matrix weight = random(width, 1);
    const ops::RmsNorm norm{.eps = kEps, .weight_offset = width % 2 == 0 ? 0.0F : 1.0F};
    const Matrices fused =
        expect_reference(ops::AddRmsNorm{norm}, {a, b, weight}, {unwritten(a), unwritten(a)});
    const Matrix& x = fused[1];
    EXPECT_TRUE(run(norm, {x, weight}, {unwritten(x)})[0].raw == fused[0].raw)
        << "a stage boundary between the two must not change a bit";

    const Matrix before = random(width, 1, DType::f32);
    expect_reference(ops::RmsNormBackward{.forward = norm}, {dy, x, weight},
                     {unwritten(x), unwritten(before)});
    expect_reference(ops::RmsNormBackward{.forward = norm, .accumulate = true}, {dy, x, weight, a},
                     {unwritten(x), before});
  }
}

TEST_P(OpTest, RmsNormOfEachHead) {
  for (const int32_t size : {7, 64}) {
    const ops::RmsNorm norm{.eps = kEps, .head_size = size};
    const Matrix x = random(67, int64_t{3} * size);
    const Matrix weight = random(size, 1);
    expect_reference(norm, {x, weight}, {unwritten(x)});
    expect_reference(ops::RmsNormBackward{norm}, {random(x.rows, x.columns), x, weight},
                     {unwritten(x), filled(size, 1, DType::f32, NAN)});
  }
}

TEST_P(OpTest, GeGlu) {
  const ops::SwiGlu geglu{.is_gelu = true};
  for (const int64_t width : {13, 64}) {
    const Matrix gate_up = random(9, 2 * width, 4.0);
    const Matrix dy = random(9, width);
    expect_reference(geglu, {gate_up}, {unwritten(dy)});
    expect_reference(ops::SwiGluBackward{geglu}, {dy, gate_up},
                     {unwritten(gate_up), unwritten(dy)});
  }
}

TEST_P(OpTest, QueryKeyNorm) {
  for (const Heads heads : {Heads{6, 2, 10}, Heads{4, 1, 64}}) {
    const Matrix x = random(67, heads.qkv_columns());
    const Matrix dy = random(x.rows, x.columns);
    const std::array weights = {random(heads.size, 1), random(heads.size, 1)};
    const Matrix before = random(heads.size, 1, DType::f32);
    const ops::QkNorm norm{
        .heads = heads, .eps = kEps, .weight_offset = heads.size == 10 ? 1.0F : 0.0F};
    expect_reference(norm, {x, weights[0], weights[1]}, {unwritten(x)});
    expect_reference(ops::QkNormBackward{.forward = norm, .accumulate = true},
                     {dy, x, weights[0], weights[1]}, {unwritten(x), before, before});
  }
}

TEST_P(OpTest, AddBiasAndCast) {
  for (const auto& [rows, width] : kSizes) {
    const Matrix x = random(rows, width);
    expect_reference(ops::Add{}, {x, random(rows, width)}, {unwritten(x)});
    expect_reference(ops::Cast{}, {x}, {filled(rows, width, DType::f32, NAN)}, 0);
    expect_reference(ops::Zero{}, {}, {x}, 0);
    expect_reference(ops::AddBias{}, {x, random(width, 1)}, {unwritten(x)});
    const Matrix before = random(width, 1, DType::f32);
    expect_reference(ops::BiasGradient{}, {x}, {unwritten(before)});
    expect_reference(ops::BiasGradient{.accumulate = true}, {x}, {before});
  }
}

TEST_P(OpTest, SwiGlu) {
  for (const auto& [rows, width] : kSizes) {
    Matrix x = random(rows, 2 * width, 3);
    if (rows == 7) {
      x(0, 0) = -128;
      x(1, 0) = 128;
    }
    const Matrix dy = random(rows, width);
    expect_reference(ops::SwiGlu{}, {x}, {unwritten(dy)});
    expect_reference(ops::SwiGluBackward{}, {dy, x}, {unwritten(x)});
  }
}

TEST_P(OpTest, LinearForDecoding) {
  for (const auto& [rows, inputs, outputs] :
       {std::tuple(1, 7, 3), {3, 64, 37}, {6, 101, 16}, {67, 33, 50}}) {
    const Matrices operands = {random(rows, inputs), random(outputs, inputs)};
    for (const bool accumulate : {false, true})
      expect_reference(ops::Linear{.accumulate = accumulate, .is_decoding = true}, operands,
                       {random(rows, outputs)});
  }
}

TEST_P(OpTest, Rope) {
  for (const Heads heads : kHeads) {
    const Matrix x = random(int64_t{3} * 11, heads.qkv_columns());
    const Matrix table = random(20, heads.size, DType::f32);
    const ops::Rope rope{.heads = heads, .seq_len = 11};
    expect_reference(rope, {x, table}, {unwritten(x)});
    expect_reference(ops::RopeBackward{rope}, {x, table}, {unwritten(x)});
  }
}

TEST_P(OpTest, Embedding) {
  for (const int64_t width : {13, 264}) {
    const Matrix table = random(11, width);
    std::vector<int32_t> ids(600);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int32_t>(i * i % 23);
    const Matrix tokens = Matrix::of(ids, DType::i32);
    const Matrix dx = random(std::ssize(ids), width);
    const Matrix before = random(table.rows, width, DType::f32);
    const ops::Embedding embedding{.padding_id = 4, .first_id = 3};
    expect_reference(embedding, {tokens, table}, {unwritten(dx)}, 0);
    expect_reference(ops::EmbeddingBackward{.forward = embedding}, {dx, tokens},
                     {unwritten(before)});
    expect_reference(ops::EmbeddingBackward{.forward = embedding, .accumulate = true}, {dx, tokens},
                     {before});
  }
}

TEST_P(OpTest, LinearMatmuls) {
  for (const auto& [rows, inputs, outputs] : {std::array<int64_t, 3>{1, 5, 300},
                                              {0, 5, 3},
                                              {7, 13, 11},
                                              {64, 32, 48},
                                              {261, 9, 263},
                                              {5, 531, 6},
                                              {7, 701, 19},
                                              {3, 4, 4099},
                                              {70, 1601, 3},
                                              {67, 2, 1570},
                                              {2100, 3, 34},
                                              {50, 270, 40}}) {
    const Matrix x = random(rows, inputs);
    const Matrix w = random(outputs, inputs);
    const Matrix dy = random(rows, outputs);
    const Matrix before = random(outputs, inputs, DType::f32);
    expect_reference(ops::Linear{}, {x, w}, {unwritten(dy)});
    expect_reference(ops::LinearInputGradient{}, {dy, w}, {unwritten(x)});
    expect_reference(ops::Linear{.accumulate = true}, {x, w}, {dy});
    expect_reference(ops::LinearInputGradient{.accumulate = true}, {dy, w}, {x});
    expect_reference(ops::LinearWeightGradient{}, {dy, x}, {unwritten(before)});
    expect_reference(ops::LinearWeightGradient{.accumulate = true}, {dy, x}, {before});
  }
}

TEST_P(OpTest, TheHeadsMatmulsAreRightForAnyRunsOfTargets) {
  // Each pattern alternates runs without targets and runs with them.
  for (const std::vector<int>& runs : {std::vector{0, 301},
                                       {301},
                                       {3, 1, 2, 9, 60, 101, 7, 110, 8},
                                       {290, 11},
                                       {9, 1560, 30},
                                       {1570, 20}}) {
    std::vector<int32_t> ids;
    for (size_t i = 0; i < runs.size(); ++i)
      ids.insert(ids.end(), runs[i], i % 2 == 0 ? kNoTarget : 1);
    const Matrix targets = Matrix::of(ids, DType::i32);
    const auto without_untrained_rows = [&](Matrix matrix) {
      for (int64_t i = 0; i < std::ssize(matrix.values); ++i) {
        if (ids[i / matrix.columns] == kNoTarget) matrix.values[i] = 0;
      }
      return matrix;
    };
    const Matrix x = random(std::ssize(ids), 5);
    const Matrix w = random(19, 5);
    const Matrix dy = without_untrained_rows(random(std::ssize(ids), 19));
    const Matrix before = random(19, 5, DType::f32);
    expect_close(without_untrained_rows(run(ops::Linear{}, {x, w, targets}, {unwritten(dy)})[0]),
                 without_untrained_rows(reference::answer(ops::Linear{}, {x, w}, {dy})[0]));
    expect_reference(ops::LinearInputGradient{}, {dy, w, targets}, {unwritten(x)});
    expect_reference(ops::LinearInputGradient{.accumulate = true}, {dy, w, targets}, {x});
    expect_reference(ops::LinearWeightGradient{}, {dy, x, targets}, {unwritten(before)});
    expect_reference(ops::LinearWeightGradient{.accumulate = true}, {dy, x, targets}, {before});
  }
}

TEST_P(OpTest, TheSelfTestPasses) {
  EXPECT_EQ(run_self_test(backend(), 0, type(), 1), std::vector<std::string>());
}

// Ensures that every op, including a new one, runs in place, between guard bytes, and with several
// thread counts.
TEST_P(OpTest, EachKernelHasAnExampleThatItGetsRight) {
  const std::vector<reference::Example> examples = reference::examples(type(), 1);
  const std::vector<Op> all = Op::all_with_kernels();
  ASSERT_EQ(examples.size(), all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    EXPECT_EQ(examples[i].op.name(), all[i].name());
    expect_reference(examples[i].op, examples[i].inputs, examples[i].outputs, examples[i].slack);
  }
}

TEST_P(OpTest, AnUnknownTypeIsNotReadAsFp32) {
  const std::unique_ptr<Device> device = backend().open(0);
  const DeviceMemory memory = device->allocate(1024);
  const Operand x{.data = memory.get(), .type = DType::f16, .rows = 4, .columns = 4};
  for (const Launch& launch :
       {Launch{ops::Add{}, {x, x}, {x}}, Launch{ops::SwiGlu{}, {x}, {x}},
        Launch{ops::Linear{}, {x, x}, {x}}, Launch{ops::SumSquares{}, {x}, {x}}}) {
    EXPECT_THAT([&] { device->launch(launch); }, testing::ThrowsMessage<std::runtime_error>(
                                                     testing::HasSubstr("has no kernel for f16")))
        << launch.op.name();
  }
}

}  // namespace
}  // namespace grappe::test
