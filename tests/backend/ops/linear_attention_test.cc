// Tests the ops of hybrid models on each back end: the convolution, the gated delta rule and gates.
#include <cmath>

#include "backend/ops/op_test.h"
#include "base/token.h"

namespace grappe::test {
namespace {

// Documents begin within chunks and on their edges, and span them.
Matrix document_positions(std::initializer_list<int> sizes) {
  std::vector<int32_t> positions;
  for (const int size : sizes) {
    for (int i = 0; i < size; ++i) positions.push_back(i);
  }
  return Matrix::of(positions, DType::i32);
}

// Most decays are slight, so that a state matters for many tokens, and some are total.
Matrix as_gates(Matrix noise) {
  for (int64_t i = 0; i < std::ssize(noise.values); ++i) {
    double& value = noise.values[i];
    const bool is_beta = i % noise.columns < noise.columns / 2;
    value = is_beta ? 1 / (1 + std::exp(-value)) : -std::exp(i % 97 == 0 ? 5 : value - 4);
  }
  noise.decode(noise.encode());
  return noise;
}

Matrices delta_outputs(const ops::DeltaRule& op, const Matrix& qkv) {
  const int64_t states = qkv.rows / op.seq_len * op.chunks() * op.heads.state_rows();
  return {filled(qkv.rows, op.heads.value_columns(), qkv.type, NAN),
          filled(states, op.heads.value_size, qkv.type, NAN)};
}

TEST_P(OpTest, TheDeltaRuleInChunksEqualsItsRecurrence) {
  struct Case {
    ops::DeltaHeads heads;
    int32_t length;
    int32_t sequences;
    bool masks_documents;
  };
  for (const Case& c :
       {Case{{2, 4, 5, 7}, 141, 1, false}, Case{{1, 1, 3, 2}, 1, 3, false},
        Case{{1, 2, 70, 67}, 66, 1, false}, Case{{1, 1, 8, 8}, 200, 2, true},
        Case{{2, 4, 24, 16}, 70, 1, false}, Case{{1, 1, 128, 128}, 130, 1, false}}) {
    const ops::DeltaRule op{
        .heads = c.heads, .seq_len = c.length, .masks_documents = c.masks_documents};
    const auto with_positions = [&](Matrices inputs) {
      if (c.masks_documents) inputs.push_back(document_positions({1, 63, 70, 2, 64, 190, 9, 1}));
      return inputs;
    };
    const Matrix qkv = random(int64_t{c.length} * c.sequences, c.heads.qkv_columns());
    const Matrix gates = as_gates(random(qkv.rows, int64_t{2} * c.heads.values, DType::f32));
    // Tensor cores also round each intermediate product to bf16.
    const Matrices out = expect_reference(op, with_positions({qkv, gates}), delta_outputs(op, qkv),
                                          type() == DType::bf16 && c.heads.fit_tiles() ? 4 : 2);
    // The stored states are rounded to the activations' type, also for the fp32 gates' gradient.
    const Matrices inputs = with_positions({qkv, gates, random(qkv.rows, out[0].columns), out[1]});
    const Matrices blank = {unwritten(qkv), unwritten(gates)};
    const Matrices actual = run(ops::DeltaRuleBackward{op}, inputs, blank);
    const Matrices expected = reference::answer(ops::DeltaRuleBackward{op}, inputs, blank);
    expect_close(actual[0], expected[0], 4);
    expect_close(actual[1], expected[1],
                 4 * reference::rounding_of(type()) / reference::rounding_of(DType::f32));
  }
}

TEST_P(OpTest, ADocumentLeavesNoTraceInTheNextOnesDeltaRule) {
  const ops::DeltaRule op{.heads = {1, 1, 8, 8}, .seq_len = 100, .masks_documents = true};
  const Matrix positions = document_positions({40, 60});
  Matrix qkv = random(100, op.heads.qkv_columns());
  Matrix gates = as_gates(random(100, 2, DType::f32));
  const Matrix before = run(op, {qkv, gates, positions}, delta_outputs(op, qkv))[0];
  for (int64_t i = 0; i < qkv.columns; ++i) qkv(39, i) = 1024;
  gates(39, 1) = -7;
  const Matrix after = run(op, {qkv, gates, positions}, delta_outputs(op, qkv))[0];
  for (int64_t row = 0; row < 100; ++row) EXPECT_EQ(before(row, 0) != after(row, 0), row == 39);
}

TEST_P(OpTest, CausalConvolution) {
  const Matrix positions = document_positions({1, 2, 124, 3, 20, 150});
  for (const auto& [channels, taps] : {std::pair(37, 4), std::pair(16, 2), std::pair(3, 1)}) {
    const Matrix x = random(300, channels);
    const Matrix weight = random(channels, taps);
    const Matrix sums = random(channels, taps, DType::f32);
    const Matrix dy = random(300, channels);
    const ops::CausalConv plain{.seq_len = 150};
    const ops::CausalConv masked{.seq_len = 150, .masks_documents = true};
    expect_reference(plain, {x, weight}, {unwritten(x)});
    expect_reference(masked, {x, weight, positions}, {unwritten(x)});
    expect_reference(ops::CausalConvBackward{plain}, {x, weight, dy},
                     {unwritten(x), unwritten(sums)}, 2);
    expect_reference(ops::CausalConvBackward{masked, true}, {x, weight, dy, positions},
                     {unwritten(x), sums}, 2);
  }
}

// At position 0 the caches hold garbage.
TEST_P(OpTest, TheRecurrentFormsCarryTheirStateAndSkipPadding) {
  using Column = std::vector<int32_t>;
  const ops::CachedDeltaRule delta{{2, 4, 5, 37}, 2};
  Matrix state = filled(2 * delta.heads.state_rows(), 37, DType::f32, 1024);
  Matrix history = filled(int64_t{2} * ops::kMaxConvTaps, delta.heads.qkv_columns(), type(), 1024);
  const Matrix weight = random(history.columns, 3);
  for (const auto& [at, of] : {std::pair<Column, Column>({0}, {1}),
                               {{1, 2, 3, 4, 0, 1, 0}, {1, 1, 1, 1, 0, 0, kNoSlot}},
                               {{5, 0}, {1, 0}}}) {
    const Matrix positions = Matrix::of(at, DType::i32);
    const Matrix slots = Matrix::of(of, DType::i32);
    const Matrix x = random(slots.rows, history.columns);
    history = expect_reference(ops::CachedConv{2}, {x, weight, positions, slots},
                               {unwritten(x), history})[1];
    state =
        expect_reference(delta, {x, as_gates(random(x.rows, 8, DType::f32)), positions, slots},
                         {filled(x.rows, delta.heads.value_columns(), type(), NAN), state}, 2)[1];
  }
}

TEST_P(OpTest, GatesByElementAndByToken) {
  for (const int64_t width : {13, 264}) {
    for (const bool is_silu : {false, true}) {
      const Matrix x = random(19, width);
      for (const Matrix& gates : {random(19, width, 3.0), random(19, 1)}) {
        expect_reference(ops::Gate{is_silu}, {x, gates}, {unwritten(x)});
        expect_reference(ops::GateBackward{{is_silu}}, {x, gates, random(19, width)},
                         {unwritten(x), unwritten(gates)}, 2);
      }
    }
  }
}

}  // namespace
}  // namespace grappe::test
