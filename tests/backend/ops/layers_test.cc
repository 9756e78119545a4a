// Each op against a plain fp64 loop, on sizes that fit no vector or tile and on some that do.

#include <array>
#include <cmath>
#include <set>

#include "backend/ops/op_test.h"
#include "health/checks/self_test.h"

namespace grappe::test {
namespace {

constexpr float kEps = 1e-5F;
constexpr std::array<std::pair<int64_t, int64_t>, 5> kSizes = {
    {{0, 8}, {1, 1}, {7, 13}, {67, 64}, {35, 1043}}};
constexpr std::array<Heads, 3> kHeads = {{{1, 1, 2}, {6, 2, 10}, {4, 1, 64}}};

TEST_P(OpTest, RmsNorm) {
  for (const auto& [rows, width] : kSizes) {
    if (width == 1) continue;  // its gradient is all cancellation
    const Matrix a = random(rows, width);
    const Matrix b = random(rows, width);
    const Matrix dy = random(rows, width);
    const Matrix weight = random(width, 1);
    const Matrices fused = expect_reference(OpKind::add_rms_norm, {a, b, weight},
                                            {unwritten(a), unwritten(a)}, {.eps = kEps});
    const Matrix& x = fused[1];
    EXPECT_TRUE(run(OpKind::rms_norm, {x, weight}, {unwritten(x)}, {.eps = kEps})[0].raw ==
                fused[0].raw)
        << "a stage boundary between the two must not change a bit";

    const Matrix before = random(width, 1, DType::f32);
    expect_reference(OpKind::rms_norm_backward, {dy, x, weight}, {unwritten(x), unwritten(before)},
                     {.eps = kEps});
    expect_reference(OpKind::rms_norm_backward, {dy, x, weight, a}, {unwritten(x), before},
                     {.eps = kEps, .accumulate = true});
  }
}

TEST_P(OpTest, QueryKeyNorm) {
  for (const Heads heads : {Heads{6, 2, 10}, Heads{4, 1, 64}}) {
    const Matrix x = random(67, heads.qkv_columns());
    const Matrix dy = random(x.rows, x.columns);
    const std::array weights = {random(heads.size, 1), random(heads.size, 1)};
    const Matrix before = random(heads.size, 1, DType::f32);
    expect_reference(OpKind::qk_norm, {x, weights[0], weights[1]}, {unwritten(x)},
                     {.heads = heads, .eps = kEps});
    expect_reference(OpKind::qk_norm_backward, {dy, x, weights[0], weights[1]},
                     {unwritten(x), before, before},
                     {.heads = heads, .eps = kEps, .accumulate = true});
  }
}

TEST_P(OpTest, AddBiasAndConvert) {
  for (const auto& [rows, width] : kSizes) {
    const Matrix x = random(rows, width);
    expect_reference(OpKind::add, {x, random(rows, width)}, {unwritten(x)});
    expect_reference(OpKind::convert, {x}, {filled(rows, width, DType::f32, NAN)}, {}, 0);
    expect_reference(OpKind::zero, {}, {x}, {}, 0);
    expect_reference(OpKind::add_bias, {x, random(width, 1)}, {unwritten(x)});
    const Matrix before = random(width, 1, DType::f32);
    expect_reference(OpKind::bias_gradient, {x}, {unwritten(before)});
    expect_reference(OpKind::bias_gradient, {x}, {before}, {.accumulate = true});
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
    expect_reference(OpKind::swiglu, {x}, {unwritten(dy)});
    expect_reference(OpKind::swiglu_backward, {dy, x}, {unwritten(x)});
  }
}

TEST_P(OpTest, Rope) {
  for (const Heads heads : kHeads) {
    const Matrix x = random(int64_t{3} * 11, heads.qkv_columns());
    const Matrix table = random(20, heads.size, DType::f32);
    const Attributes attributes{.heads = heads, .seq_len = 11};
    expect_reference(OpKind::rope, {x, table}, {unwritten(x)}, attributes);
    expect_reference(OpKind::rope, {x, table, scalars({.position = 9})}, {unwritten(x)},
                     attributes);
    expect_reference(OpKind::rope_backward, {x, table}, {unwritten(x)}, attributes);
  }
}

TEST_P(OpTest, Embedding) {
  for (const int64_t width : {13, 264}) {
    const Matrix table = random(11, width);
    std::vector<int32_t> ids(300);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int32_t>(i * i % 23);
    const Matrix tokens = Matrix::of(ids, DType::i32);
    const Matrix dx = random(std::ssize(ids), width);
    const Matrix before = random(table.rows, width, DType::f32);
    Attributes attributes{.first_id = 3, .padding_id = 4};
    expect_reference(OpKind::embedding, {tokens, table}, {unwritten(dx)}, attributes, 0);
    expect_reference(OpKind::embedding_backward, {dx, tokens}, {unwritten(before)}, attributes);
    attributes.accumulate = true;
    expect_reference(OpKind::embedding_backward, {dx, tokens}, {before}, attributes);
  }
}

TEST_P(OpTest, LinearMatmuls) {
  for (const auto& [rows, inputs, outputs] : {std::array<int64_t, 3>{1, 5, 300},
                                              {7, 13, 11},
                                              {64, 32, 48},
                                              {261, 9, 263},
                                              {5, 531, 6},
                                              {3, 4, 4099},
                                              {2100, 3, 34},
                                              {50, 270, 40}}) {
    const Matrix x = random(rows, inputs);
    const Matrix w = random(outputs, inputs);
    const Matrix dy = random(rows, outputs);
    const Matrix before = random(outputs, inputs, DType::f32);
    expect_reference(OpKind::linear, {x, w}, {unwritten(dy)});
    expect_reference(OpKind::linear_input_gradient, {dy, w}, {unwritten(x)});
    expect_reference(OpKind::linear_weight_gradient, {dy, x}, {unwritten(before)});
    expect_reference(OpKind::linear_weight_gradient, {dy, x}, {before}, {.accumulate = true});
  }
}

TEST_P(OpTest, TheSelfTestPassesAndAsksOfEveryKernel) {
  const SelfTestResult findings = run_self_test(backend(), 0, type(), 1);
  EXPECT_EQ(findings.errors, std::vector<std::string>());
  const std::set<OpKind> checked(findings.checked.begin(), findings.checked.end());
  for (auto kind = OpKind{}; !is_communication(kind);
       kind = static_cast<OpKind>(static_cast<int>(kind) + 1))
    EXPECT_EQ(checked.contains(kind), kind != OpKind::head_loss) << name_of(kind);
}

}  // namespace
}  // namespace grappe::test
