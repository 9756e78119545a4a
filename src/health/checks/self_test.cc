// The operands are the reference back end's examples.
#include "health/checks/self_test.h"

#include <cmath>
#include <memory>

#include "backend/reference/reference.h"
#include "base/error.h"

namespace grappe {
namespace {

using reference::Matrices;
using reference::Matrix;

// The tolerance is wide: a false alarm quarantines a device, and a real fault is seldom as small as
// a rounding error.
constexpr double kSelfTestSlack = 4;

class SelfTest {
 public:
  SelfTest(const Backend& backend, int index, DType type)
      : backend_(backend), device_(backend.open(index)), type_(type) {}

  std::vector<std::string> run_all(int scale) {
    for (const reference::Example& example : reference::examples(type_, scale)) check(example);
    if (const auto gpu = backend_.traits().gpu) check_large_matmul(gpu->multiprocessors);
    return std::move(errors_);
  }

 private:
  Matrices run(Launch launch, const Matrices& inputs, Matrices outputs) {
    std::vector<DeviceMemory> memory;
    const auto upload = [&](const Matrix& matrix) {
      const std::vector<std::byte> bytes = matrix.encode();
      std::byte* data = memory.emplace_back(device_->allocate(std::ssize(bytes))).get();
      device_->upload(bytes, data);
      return Operand{
          .data = data, .type = matrix.type, .rows = matrix.rows, .columns = matrix.columns};
    };
    for (const Matrix& input : inputs) launch.inputs.push_back(upload(input));
    for (const Matrix& output : outputs) launch.outputs.push_back(upload(output));
    launch.workspace =
        memory.emplace_back(device_->allocate(backend_.workspace_bytes(launch))).get();
    device_->prepare({launch})();
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::vector<std::byte> bytes(launch.outputs[i].bytes());
      device_->download(launch.outputs[i].data, bytes);
      outputs[i].decode(std::move(bytes));
    }
    return outputs;
  }

  void check(const reference::Example& example) {
    const Matrices actual = run({example.op}, example.inputs, example.outputs);
    const Matrices expected = reference::answer(example.op, example.inputs, example.outputs);
    for (size_t i = 0; i < actual.size(); ++i) {
      const std::string error =
          reference::difference(actual[i], expected[i], example.slack * kSelfTestSlack);
      if (error.empty()) continue;
      errors_.push_back(fmt::format("{} in {} gives {}", example.op.name(), name_of(type_), error));
      return;
    }
  }

  // Gives each multiprocessor two of the largest tiles. The operands' rows repeat, so the expected
  // result is a small table.
  void check_large_matmul(int multiprocessors) {
    constexpr int64_t kTile = 256;
    constexpr int64_t kDepth = 64;
    const auto side = kTile * static_cast<int64_t>(std::ceil(std::sqrt(2 * multiprocessors)));
    const Matrix x = reference::normal(37, kDepth, type_, 1, 1);
    const Matrix w = reference::normal(41, kDepth, type_, 1, 2);
    const Matrix expected = reference::answer(ops::Linear{}, {x, w},
                                              {reference::filled(x.rows, w.rows, type_, NAN)})[0];
    const int64_t operand_bytes = side * kDepth * size_of(type_);
    const DeviceMemory memory = device_->allocate(2 * operand_bytes + side * side * size_of(type_));
    const auto operand_at = [&](int64_t offset_bytes, int64_t columns) {
      return Operand{
          .data = memory.get() + offset_bytes, .type = type_, .rows = side, .columns = columns};
    };
    const Launch launch{.op = ops::Linear{},
                        .inputs = {operand_at(0, kDepth), operand_at(operand_bytes, kDepth)},
                        .outputs = {operand_at(2 * operand_bytes, side)}};
    fill_with_pattern(*device_, launch.inputs[0], x.raw);
    fill_with_pattern(*device_, launch.inputs[1], w.raw);
    device_->prepare({launch})();
    std::vector<std::byte> bytes(launch.outputs[0].bytes());
    device_->download(launch.outputs[0].data, bytes);

    const double tolerance = kSelfTestSlack * reference::rounding_of(type_);
    std::vector<float> actual(side);
    for (int64_t row = 0; row < side; ++row) {
      cast_to_f32(type_, &bytes[row * side * size_of(type_)], actual);
      for (int64_t column = 0; column < side; ++column) {
        const double value = expected(row % x.rows, column % w.rows);
        if (std::abs(actual[column] - value) <= tolerance * (std::abs(value) + std::sqrt(kDepth)))
          continue;
        errors_.push_back(fmt::format(
            "linear in {} gives {:.7g} where {:.7g} is right, at row {} and column {} of {} x {}",
            name_of(type_), actual[column], value, row, column, side, side));
        return;
      }
    }
  }

  const Backend& backend_;
  std::unique_ptr<Device> device_;
  DType type_;
  std::vector<std::string> errors_;
};

}  // namespace

std::vector<std::string> run_self_test(const Backend& backend, int index, DType type, int scale) {
  return SelfTest(backend, index, type).run_all(scale);
}

}  // namespace grappe
