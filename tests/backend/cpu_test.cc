// Runs the op tests on each SIMD instruction set of the CPU back end, and tests very large
// operands.
#include <hwy/targets.h>

#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels.h"
#include "backend/ops/op_test.h"
#include "ir/step_values.h"
#include "support/bf16_emulator.h"

namespace grappe::test {
namespace {

void enable_bf16_instructions() {
  cpu::detect_bf16_instructions();  // which asks Linux for leave to use AMX
  emulate_bf16_instructions();
}

}  // namespace

// One target for each instruction set that was built and that this machine supports. With AVX-512
// there are two more, for the kernels that AVX512-BF16 and AMX get. They are emulated where the
// processor lacks those.
std::vector<OpTarget> op_targets() {
  std::vector<OpTarget> targets;
  const auto add = [&](const std::string& name, int64_t target, cpu::Bf16Instructions bf16,
                       const std::string& model) {
    targets.push_back({name, [=] {
                         hwy::SetSupportedTargetsForTest(target);
                         if (bf16 != cpu::Bf16Instructions::none) enable_bf16_instructions();
                         std::vector<std::unique_ptr<Backend>> variants;
                         for (const int threads : {1, 3})
                           variants.push_back(make_cpu_backend(threads, bf16));
                         EXPECT_EQ(variants[0]->traits().model, "CPU with " + model);
                         return variants;
                       }});
    targets.back().differs_only_in_bf16 = bf16 != cpu::Bf16Instructions::none;
  };
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    const std::string name = hwy::TargetName(target);
    add(name, target, cpu::Bf16Instructions::none, target == HWY_AVX3 ? "AVX-512" : name);
    if (target != HWY_AVX3) continue;
    add("Avx512Bf16", target, cpu::Bf16Instructions::avx512, "AVX-512 and BF16");
    add("Amx", target, cpu::Bf16Instructions::amx, "AVX-512 and AMX");
  }
  return targets;
}

namespace {

void run_on(const Backend& backend, Launch launch) {
  const auto device = backend.open(0);
  const DeviceMemory workspace = device->allocate(backend.workspace_bytes(launch));
  launch.workspace = workspace.get();
  device->launch(launch);
}

// The operands are small integers, which are exact in bf16 and sum exactly in any order.
TEST(CpuDevice, AMatmulOfManyTilesIsCompleteOnAnyNumberOfThreads) {
  constexpr int64_t kRows = 2100;
  constexpr int64_t kTerms = 260;
  constexpr int64_t kColumns = 1030;
  const auto a_at = [](int64_t row, int64_t term) { return (row * 3 + term) % 37 == 0 ? 1 : 0; };
  const auto b_at = [](int64_t term, int64_t column) { return (term + column * 5) % 7 - 2; };
  std::array<std::array<float, 7>, 37> expected{};  // the operands repeat
  for (int64_t i = 0; i < kTerms * 37 * 7; ++i) {
    const int64_t row = i % 37;
    const int64_t column = i / 37 % 7;
    const int64_t term = i / 37 / 7;
    expected[row][column] += static_cast<float>(a_at(row, term) * b_at(term, column));
  }
  const auto check = [&]<class T>(DType type, int threads, T (*stored)(float)) {
    std::vector<T> a(kRows * kTerms);
    std::vector<T> b(kTerms * kColumns);
    std::vector<T> c(kRows * kColumns, stored(NAN));
    for (int64_t i = 0; i < std::ssize(a); ++i)
      a[i] = stored(static_cast<float>(a_at(i / kTerms, i % kTerms)));
    for (int64_t i = 0; i < std::ssize(b); ++i)
      b[i] = stored(static_cast<float>(b_at(i / kColumns, i % kColumns)));
    const auto operand = [&](std::vector<T>& values, int64_t columns) {
      return Operand{reinterpret_cast<std::byte*>(values.data()), type,
                     std::ssize(values) / columns, columns};
    };
    const Launch launch{ops::LinearInputGradient{},
                        {operand(a, kTerms), operand(b, kColumns)},
                        {operand(c, kColumns)}};
    run_on(*make_cpu_backend(threads), launch);
    int64_t wrong = 0;
    for (int64_t i = 0; i < std::ssize(c); ++i)
      wrong += c[i] == stored(expected[i / kColumns % 37][i % kColumns % 7]) ? 0 : 1;
    EXPECT_EQ(wrong, 0) << threads << " threads, " << size_of(type) << " bytes";
  };
  for (const int threads : {1, 7}) {
    check(
        DType::f32, threads, +[](float value) { return value; });
    check(
        DType::bf16, threads, +[](float value) { return float_to_bf16(value); });
  }
}

// Threads take each other's pieces of a weight gradient here, while they pack ahead.
TEST(CpuDevice, AWeightGradientOfManyStripsHasTheSameBitsOnAnyNumberOfThreads) {
  const Matrices inputs = {reference::normal(600, 700, DType::f32, 1, 1),
                           reference::normal(600, 70, DType::f32, 1, 2)};
  std::vector<std::byte> dy = inputs[0].encode();
  std::vector<std::byte> x = inputs[1].encode();
  const auto on_threads = [&](int threads) {
    Matrix result = filled(700, 70, DType::f32, NAN);
    std::vector<std::byte> bytes = result.encode();
    const Launch launch{ops::LinearWeightGradient{},
                        {{dy.data(), DType::f32, 600, 700}, {x.data(), DType::f32, 600, 70}},
                        {{bytes.data(), DType::f32, 700, 70}}};
    run_on(*make_cpu_backend(threads), launch);
    result.decode(bytes);
    return result;
  };
  const Matrix alone = on_threads(1);
  EXPECT_EQ(reference::difference(
                alone, reference::answer(ops::LinearWeightGradient{}, inputs, {alone})[0]),
            "");
  for (const int threads : {2, 2, 2, 3, 5}) EXPECT_TRUE(on_threads(threads).raw == alone.raw);
}

TEST(CpuDevice, TheHeadDoesNoWorkForTokensWithoutATarget) {
  constexpr int64_t kTokens = 40;
  std::vector<int32_t> targets(kTokens, kNoTarget);
  std::fill_n(targets.begin() + 20, 10, 0);
  std::vector<float> x(kTokens, NAN);  // which would spoil any sum that it is in
  std::fill_n(x.begin() + 20, 10, 3.0F);
  std::vector<float> y(kTokens, -1);
  std::vector<float> weight = {2};
  const auto column = [](auto& values, DType type = DType::f32) {
    return Operand{reinterpret_cast<std::byte*>(values.data()), type, std::ssize(values), 1};
  };
  const auto device = make_cpu_backend(1)->open(0);
  const DeviceMemory workspace = device->allocate(1 << 20);
  const Operand ids = column(targets, DType::i32);
  device->launch({ops::Linear{}, {column(x), column(weight), ids}, {column(y)}, workspace.get()});
  EXPECT_EQ(std::ranges::count(y, 6.0F), 10);
  EXPECT_EQ(std::ranges::count(y, -1.0F), kTokens - 10);
  device->launch({ops::LinearWeightGradient{},
                  {column(x), column(x), ids},
                  {column(weight)},
                  workspace.get()});
  EXPECT_EQ(weight[0], 90);
}

// The table is huge, but only the pages that are written take memory.
TEST(CpuDevice, IndicesHoldPastTwoToThe31) {
  constexpr int64_t kWidth = 1024;
  constexpr int32_t kRows = (1 << 21) + 8;
  const std::unique_ptr<Device> device = make_cpu_backend(2)->open(0);
  const DeviceMemory memory = device->allocate(kRows * kWidth * size_of(DType::f32));
  const Operand table{memory.get(), DType::f32, kRows, kWidth};
  const auto operand = [](auto& values, DType type, int64_t columns) {
    return Operand{std::as_writable_bytes(std::span(values)).data(), type, 1, columns};
  };
  std::vector<int32_t> id = {kRows - 1};
  std::vector<float> twos(kWidth, 2);
  std::vector<float> row(kWidth);
  std::vector<float> logits(kRows);

  device->launch({ops::EmbeddingBackward{.accumulate = true},
                  {operand(twos, DType::f32, kWidth), operand(id, DType::i32, 1)},
                  {table}});
  EXPECT_EQ(table.as<float>()[table.size() - 1], 2);
  device->launch(
      {ops::Embedding{}, {operand(id, DType::i32, 1), table}, {operand(row, DType::f32, kWidth)}});
  EXPECT_EQ(row, twos);
  device->launch({ops::Linear{.is_decoding = true},
                  {operand(twos, DType::f32, kWidth), table},
                  {operand(logits, DType::f32, kRows)}});
  EXPECT_EQ(logits.back(), 4 * kWidth);
  EXPECT_EQ(std::ranges::count(logits, 0.0F), kRows - 1);
}

}  // namespace
}  // namespace grappe::test
