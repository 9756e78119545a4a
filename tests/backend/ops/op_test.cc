// Surrounds each operand with guard bytes, to catch kernels that write out of bounds.
#include "backend/ops/op_test.h"

#include <sanitizer/asan_interface.h>

namespace grappe::test {
namespace {

constexpr int64_t kGuardBytes = 256;
constexpr std::byte kGarbage{0xff};  // NaN, in every floating-point type

class GuardedMemory {
 public:
  GuardedMemory(Device& device, const std::vector<std::byte>& contents, bool is_host_memory)
      : device_(device),
        size_(std::ssize(contents)),
        memory_(device.allocate(size_ + 2 * kGuardBytes)) {
    std::vector<std::byte> all(size_ + 2 * kGuardBytes, kGarbage);
    std::ranges::copy(contents, all.begin() + kGuardBytes);
    device.upload(all, memory_.get());
    device.synchronize();
    if (!is_host_memory) return;
    ASAN_POISON_MEMORY_REGION(memory_.get(), kGuardBytes);
    ASAN_POISON_MEMORY_REGION(data() + size_, kGuardBytes);
  }

  std::byte* data() const { return memory_.get() + kGuardBytes; }

  // Checks the guard bytes and returns the contents. Call it once for each buffer.
  std::vector<std::byte> take() {
    std::vector<std::byte> all(size_ + 2 * kGuardBytes);
    device_.synchronize();
    ASAN_UNPOISON_MEMORY_REGION(memory_.get(), all.size());
    device_.download(memory_.get(), all);
    EXPECT_EQ(std::count(all.begin(), all.begin() + kGuardBytes, kGarbage), kGuardBytes)
        << "underrun";
    EXPECT_EQ(std::count(all.end() - kGuardBytes, all.end(), kGarbage), kGuardBytes) << "overrun";
    return {all.begin() + kGuardBytes, all.end() - kGuardBytes};
  }

 private:
  Device& device_;
  int64_t size_;
  DeviceMemory memory_;
};

std::vector<Matrix> run_once(const Backend& backend, bool is_host_memory, Launch launch,
                             const std::vector<Matrix>& inputs, std::vector<Matrix> outputs,
                             std::pair<int, int> shared) {
  const std::unique_ptr<Device> device = backend.open(0);
  std::vector<GuardedMemory> memory;
  const auto place = [&](const Matrix& matrix) {
    return Operand{memory.emplace_back(*device, matrix.encode(), is_host_memory).data(),
                   matrix.type, matrix.rows, matrix.columns};
  };
  for (const Matrix& input : inputs) launch.inputs.push_back(place(input));
  for (const Matrix& output : outputs) launch.outputs.push_back(place(output));
  if (shared.first >= 0) launch.outputs[shared.second].data = launch.inputs[shared.first].data;
  launch.workspace =
      memory
          .emplace_back(*device, std::vector(backend.workspace_bytes(launch), kGarbage),
                        is_host_memory)
          .data();

  launch.op.check(launch.operand_types());  // keeps definition and kernels consistent
  device->prepare({launch})();

  std::vector<std::vector<std::byte>> after;
  after.reserve(memory.size());
  for (GuardedMemory& block : memory) after.push_back(block.take());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    EXPECT_TRUE(i == shared.first || after[i] == inputs[i].encode())
        << "input " << i << " was changed";
  }
  for (int i = 0; i < std::ssize(outputs); ++i) {
    outputs[i].decode(
        after[shared.first >= 0 && i == shared.second ? shared.first : inputs.size() + i]);
  }
  return outputs;
}

}  // namespace

Matrix OpTest::random(int64_t rows, int64_t columns, DType in_type, double deviation) {
  return reference::normal(rows, columns, in_type, deviation, draws_++);
}

std::vector<Matrix> OpTest::run(const Op& op, const std::vector<Matrix>& inputs,
                                const std::vector<Matrix>& outputs, std::pair<int, int> shared) {
  if (shared.first < 0) shared.first = op.overwritable_input().value_or(-1);
  const auto once = [&](const Backend& variant, std::pair<int, int> alias) {
    return run_once(variant, std::get<0>(GetParam()).is_host_memory, {op}, inputs, outputs, alias);
  };
  std::vector<Matrix> first = once(backend(), {-1, 0});
  for (const auto& variant : std::span(variants_).subspan(1)) {
    const std::vector<Matrix> again = once(*variant, shared);
    for (size_t i = 0; i < first.size(); ++i) {
      EXPECT_TRUE(again[i].raw == first[i].raw)
          << op.name() << ": output " << i << " has other bits on "
          << variant->traits().description;
    }
  }
  return first;
}

Matrices OpTest::expect_reference(const Op& op, const Matrices& inputs, const Matrices& outputs,
                                  double slack) {
  SCOPED_TRACE(op.name());
  Matrices actual = run(op, inputs, outputs);
  const Matrices expected = reference::answer(op, inputs, outputs);
  for (size_t i = 0; i < actual.size(); ++i) expect_close(actual[i], expected[i], slack);
  return actual;
}

void OpTest::expect_close(const Matrix& actual, const Matrix& expected, double slack) {
  EXPECT_EQ(reference::difference(actual, expected, slack), "");
}

INSTANTIATE_TEST_SUITE_P(Ops, OpTest,
                         testing::Combine(testing::ValuesIn(op_targets()),
                                          testing::Values(DType::f32, DType::bf16)),
                         [](const auto& info) {
                           return std::get<0>(info.param).name + "_" +
                                  std::string(name_of(std::get<1>(info.param)));
                         });

}  // namespace grappe::test
