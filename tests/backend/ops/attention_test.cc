// Tests attention on each back end: forward and backward, with document masking, and with a KV
// cache.
#include <cmath>

#include <numeric>

#include "backend/ops/op_test.h"
#include "backend/reference/tools.h"
#include "base/token.h"

namespace grappe::test {
namespace {

Matrices attention_outputs(const Matrix& qkv, Heads heads, int64_t length) {
  return {filled(qkv.rows, heads.query_columns(), qkv.type, NAN),
          filled(qkv.rows / length * heads.query, length, DType::f32, NAN)};
}

TEST_P(OpTest, Attention) {
  struct Case {
    Heads heads;
    int32_t length;
    int64_t sequences;
    double deviation;
  };
  for (const auto& [heads, length, sequences, deviation] :
       {Case{{1, 1, 2}, 1, 2, 1}, Case{{6, 2, 10}, 19, 3, 1}, Case{{2, 1, 8}, 203, 1, 1},
        Case{{4, 2, 16}, 36, 2, 1}, Case{{2, 2, 64}, 64, 1, 1}, Case{{1, 1, 72}, 97, 1, 1},
        Case{{2, 1, 4}, 130, 1, 2}}) {
    const Matrix qkv = random(sequences * length, heads.qkv_columns(), deviation);
    const Matrix dy = random(qkv.rows, heads.query_columns());
    const ops::Attention attention{
        .heads = heads, .seq_len = length, .softmax_scale = heads.usual_softmax_scale()};
    const Matrices out =
        expect_reference(attention, {qkv}, attention_outputs(qkv, heads, length), 2);
    // The backward pass starts from the rounded output, and sharper scores magnify its error.
    expect_reference(ops::AttentionBackward{.forward = attention, .deterministic = true},
                     {dy, qkv, out[0], out[1]}, {unwritten(qkv)}, 10 * deviation);
  }
}

// Later keys score ever higher, so the softmax has to rescale what it has summed.
TEST_P(OpTest, AttentionOverManyTilesOfRisingScores) {
  constexpr Heads kHeads{3, 1, 4};
  constexpr int32_t kLength = 310;
  Matrix qkv = random(kLength, kHeads.qkv_columns());
  for (int64_t row = 0; row < kLength; ++row) {
    for (int64_t head = 0; head < kHeads.query; ++head) qkv(row, head * kHeads.size) = 2;
    qkv(row, kHeads.query_columns()) = std::floor(static_cast<double>(row) / 30);
  }
  const ops::Attention attention{.heads = kHeads, .seq_len = kLength, .softmax_scale = 1};
  expect_reference(attention, {qkv}, attention_outputs(qkv, kHeads, kLength), 2);
}

TEST_P(OpTest, MaskedDocumentsAreAsIfEachWereAlone) {
  constexpr Heads kGrouped{2, 1, 8};
  constexpr int32_t kLength = 212;  // documents begin within tiles, on their edges, and span them
  std::vector<int32_t> counts;
  for (const int size : {1, 95, 2, 30, 84, 200, 1, 1, 10}) {
    for (int i = 0; i < size; ++i) counts.push_back(i);
  }
  const Matrix positions = Matrix::of(counts, DType::i32);
  const ops::Rope rope{.heads = kGrouped, .seq_len = kLength, .masks_documents = true};
  const ops::Attention attention{
      .heads = kGrouped, .seq_len = kLength, .softmax_scale = 0.3F, .masks_documents = true};
  const Matrix qkv = random(std::ssize(counts), kGrouped.qkv_columns());
  const Matrix dy = random(qkv.rows, kGrouped.query_columns());
  const Matrix table = random(kLength, kGrouped.size, DType::f32);
  expect_reference(rope, {qkv, table, positions}, {unwritten(qkv)});
  expect_reference(ops::RopeBackward{rope}, {qkv, table, positions}, {unwritten(qkv)});
  const Matrices blank = attention_outputs(qkv, kGrouped, kLength);
  const Matrices out = expect_reference(attention, {qkv, positions}, blank, 2);
  expect_reference(ops::AttentionBackward{.forward = attention, .deterministic = true},
                   {dy, qkv, out[0], out[1], positions}, {unwritten(qkv)}, 10);

  Matrix changed = qkv;
  // The last token of the second document.
  for (int64_t i = 0; i < qkv.columns; ++i) changed(95, i) = 1024;
  const Matrix y = run(attention, {changed, positions}, blank)[0];
  for (int64_t row = 0; row < y.rows; ++row) EXPECT_EQ(y(row, 0) != out[0](row, 0), row == 95);
}

// A GPU has kernels for three ranges of head sizes.
TEST_P(OpTest, PackedDocumentsWithWideHeads) {
  constexpr int32_t kLength = 75;
  std::vector<int32_t> counts;
  for (const int size : {70, 1, 4, 9, 66}) {
    for (int i = 0; i < size; ++i) counts.push_back(i);
  }
  const Matrix positions = Matrix::of(counts, DType::i32);
  for (const Heads heads : {Heads{4, 2, 64}, Heads{1, 1, 96}, Heads{2, 1, 200}}) {
    const ops::Attention attention{.heads = heads,
                                   .seq_len = kLength,
                                   .softmax_scale = heads.usual_softmax_scale(),
                                   .masks_documents = true};
    const Matrix qkv = random(positions.rows, heads.qkv_columns());
    const Matrices out =
        expect_reference(attention, {qkv, positions}, attention_outputs(qkv, heads, kLength), 2);
    expect_reference(ops::AttentionBackward{.forward = attention, .deterministic = true},
                     {random(qkv.rows, heads.query_columns()), qkv, out[0], out[1], positions},
                     {unwritten(qkv)}, 10);
  }
}

TEST_P(OpTest, AttentionWithAWindowSinksOrSomeQueries) {
  constexpr Heads kGrouped{2, 1, 8};
  constexpr int32_t kLength = 300;  // more than one work item of the CPU
  struct Case {
    int32_t window;
    bool masks_documents;
    int32_t query_parts;
    int32_t query_part;
  };
  std::vector<int32_t> counts;
  for (const int size : {3, 250, 47}) {
    for (int i = 0; i < size; ++i) counts.push_back(i);
  }
  const Matrix qkv = random(kLength, kGrouped.qkv_columns());
  const Matrix dy = random(kLength, kGrouped.query_columns());
  const Matrix sinks = random(4, 1, 2.0);
  for (const Case& c :
       {Case{1, false, 1, 0}, Case{40, true, 1, 0}, Case{0, false, 3, 0}, Case{170, true, 2, 1}}) {
    const ops::Attention attention{.heads = kGrouped,
                                   .seq_len = kLength,
                                   .softmax_scale = 0.3F,
                                   .masks_documents = c.masks_documents,
                                   .has_sinks = true,
                                   .first_sink = 2,
                                   .window = c.window,
                                   .query_parts = c.query_parts,
                                   .query_part = c.query_part};
    const auto with_positions = [&](Matrices inputs) {
      if (c.masks_documents) inputs.push_back(Matrix::of(counts, DType::i32));
      return inputs;
    };
    const Matrices out = expect_reference(attention, with_positions({qkv, sinks}),
                                          attention_outputs(qkv, kGrouped, kLength), 3);
    expect_reference(ops::SinkGradient{attention}, {dy, out[0], out[1], sinks},
                     {filled(4, 1, DType::f32, NAN)}, 3);

    ops::Attention plain = attention;
    plain.has_sinks = false;
    const Matrices of_keys =
        run(plain, with_positions({qkv}), attention_outputs(qkv, kGrouped, kLength));
    expect_reference(ops::AttentionBackward{.forward = plain, .deterministic = true},
                     with_positions({dy, qkv, of_keys[0], of_keys[1]}), {unwritten(qkv)}, 10);
  }
}

// Two sequences are interleaved, and their pages are out of order.
TEST_P(OpTest, CachedAttentionWithAWindowAndSinks) {
  using reference::integers;
  for (const Heads heads : {Heads{4, 2, 6}, Heads{5, 1, 7}}) {
    const ops::CachedAttention op{.heads = heads, .pages = 5, .softmax_scale = 0.4F, .window = 18};
    expect_reference(op,
                     {random(6, heads.qkv_columns()), integers<int32_t>({31, 2, 32, 0, 33, 3}, 1),
                      integers<int32_t>({0, 1, 0, kNoSlot, 0, 1}, 1),
                      integers<int32_t>({4, 0, 3, 1, 0, 0}, 3), random(heads.query, 1)},
                     {filled(6, heads.query_columns(), type(), NAN),
                      random(op.pages * heads.key_value, 2 * op.key_columns())});
  }
}

TEST_P(OpTest, RopeOnPartOfEachHead) {
  for (const auto& [size, rotated] : {std::pair(10, 6), std::pair(32, 16)}) {
    const ops::Rope rope{.heads = {2, 1, size}, .seq_len = 5};
    const Matrix qkv = random(10, rope.heads.qkv_columns());
    expect_reference(rope, {qkv, random(5, rotated, DType::f32)}, {unwritten(qkv)});
  }
}

Matrix rows_of(const Matrix& whole, int64_t first, int64_t count) {
  const auto begin = whole.values.begin() + first * whole.columns;
  return {count, whole.columns, whole.type, {begin, begin + count * whole.columns}};
}

TEST_P(OpTest, CachedAttentionEqualsAttentionOverTheWhole) {
  for (const Heads heads : {Heads{6, 2, 10}, Heads{2, 1, 64}}) {
    const Matrix qkv = random(45, heads.qkv_columns());
    const Matrix whole =
        reference::answer(ops::Attention{.heads = heads, .seq_len = 45, .softmax_scale = 0.2F},
                          {qkv}, attention_outputs(qkv, heads, 45))[0];
    const ops::CachedAttention op{.heads = heads, .pages = 4, .softmax_scale = 0.2F};
    Matrix cache = filled(op.pages * heads.key_value, 2 * op.key_columns(), type(), NAN);
    int32_t first = 0;
    for (const int32_t count : {37, 1, 7}) {
      const Matrix expected = rows_of(whole, first, count);
      std::vector<int32_t> positions(count);
      std::iota(positions.begin(), positions.end(), first);
      const auto out = run(op,
                           {rows_of(qkv, first, count), Matrix::of(positions, DType::i32),
                            Matrix::of(std::vector<int32_t>(count), DType::i32),
                            reference::integers<int32_t>({3, 0, 2}, 3)},
                           {unwritten(expected), cache});
      expect_close(out[0], expected);
      cache = out[1];
      first += count;
    }
  }
}

}  // namespace
}  // namespace grappe::test
