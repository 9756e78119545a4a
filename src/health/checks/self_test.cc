#include "health/checks/self_test.h"

#include <fmt/core.h>

#include <cmath>

#include "backend/reference/reference.h"

namespace grappe {
namespace {

using reference::Matrices;
using reference::Matrix;
using reference::scalars;
using reference::unwritten;
using reference::zero_totals;

// A false alarm quarantines a device, and a real fault is seldom as small as a rounding.
constexpr double kSelfTestSlack = 4;

class SelfTest {
 public:
  SelfTest(const Backend& backend, int index, DType type, int scale)
      : backend_(backend),
        device_(backend.open(index)),
        type_(type),
        length_(16 * scale),
        rows_(int64_t{2} * length_),
        width_(int64_t{40} * scale) {}

  SelfTestResult take() {
    matmuls();
    if (const auto gpu = backend_.traits().gpu) wide_matmul(gpu->multiprocessors);
    norms();
    elementwise();
    attention();
    loss();
    update();
    return std::move(findings_);
  }

 private:
  Matrix random(int64_t rows, int64_t columns) { return random(rows, columns, type_); }
  Matrix random(int64_t rows, int64_t columns, DType type) {
    return reference::normal(rows, columns, type, 1, ++draws_);
  }
  Matrix ids() const {
    std::vector<int32_t> values(rows_);
    for (int64_t i = 0; i < rows_; ++i) values[i] = static_cast<int32_t>(i * i % width_);
    return Matrix::of(values, DType::i32);
  }

  Matrices run(Launch launch, const Matrices& inputs, Matrices outputs) {
    std::vector<DeviceMemory> memory;
    const auto place = [&](const Matrix& matrix) {
      const std::vector<std::byte> bytes = matrix.encode();
      std::byte* data = memory.emplace_back(device_->allocate(std::ssize(bytes))).get();
      device_->upload(bytes, data);
      return Operand{data, matrix.type, matrix.rows, matrix.columns};
    };
    for (const Matrix& input : inputs) launch.inputs.push_back(place(input));
    for (const Matrix& output : outputs) launch.outputs.push_back(place(output));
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

  Matrices ask(OpKind kind, const Matrices& inputs, const Matrices& outputs,
               const Attributes& attributes = {}, double slack = 1) {
    Matrices actual = run({kind, {}, {}, attributes}, inputs, outputs);
    const Matrices right = reference::answer(kind, inputs, outputs, attributes);
    findings_.checked.push_back(kind);
    for (size_t i = 0; i < actual.size(); ++i) {
      const std::string error = reference::difference(actual[i], right[i], slack * kSelfTestSlack);
      if (error.empty()) continue;
      findings_.errors.push_back(
          fmt::format("{} in {} gives {}", name_of(kind), name_of(type_), error));
      break;
    }
    return actual;
  }

  void matmuls() {
    const Matrix x = random(rows_, width_);
    const Matrix w = random(2 * width_, width_);
    const Matrix dy = random(rows_, w.rows);
    ask(OpKind::linear, {x, w}, {unwritten(dy)});
    ask(OpKind::linear_input_gradient, {dy, w}, {unwritten(x)});
    ask(OpKind::linear_weight_gradient, {dy, x}, {random(w.rows, width_, DType::f32)},
        {.accumulate = true});
    ask(OpKind::embedding, {ids(), w}, {unwritten(x)});
    ask(OpKind::embedding_backward, {x, ids()}, {random(w.rows, width_, DType::f32)});
  }

  // Two of the largest tiles for each multiprocessor. The operands' rows repeat, so the right
  // result is a small table.
  void wide_matmul(int multiprocessors) {
    constexpr int64_t kTile = 256;
    constexpr int64_t kDepth = 64;
    const auto side = kTile * static_cast<int64_t>(std::ceil(std::sqrt(2 * multiprocessors)));
    const Matrix x = random(37, kDepth);
    const Matrix w = random(41, kDepth);
    const Matrix right = reference::answer(OpKind::linear, {x, w},
                                           {reference::filled(x.rows, w.rows, type_, NAN)}, {})[0];
    const int64_t operand_bytes = side * kDepth * size_of(type_);
    const DeviceMemory memory = device_->allocate(2 * operand_bytes + side * side * size_of(type_));
    const Launch launch{
        OpKind::linear,
        {{memory.get(), type_, side, kDepth}, {memory.get() + operand_bytes, type_, side, kDepth}},
        {{memory.get() + 2 * operand_bytes, type_, side, side}}};
    fill_with_pattern(*device_, launch.inputs[0], x.raw);
    fill_with_pattern(*device_, launch.inputs[1], w.raw);
    device_->prepare({launch})();
    std::vector<std::byte> bytes(launch.outputs[0].bytes());
    device_->download(launch.outputs[0].data, bytes);

    const double tolerance = kSelfTestSlack * reference::rounding_of(type_);
    std::vector<float> actual(side);
    for (int64_t row = 0; row < side; ++row) {
      widen_to_floats(type_, &bytes[row * side * size_of(type_)], actual);
      for (int64_t column = 0; column < side; ++column) {
        const double value = right(row % x.rows, column % w.rows);
        if (std::abs(actual[column] - value) <= tolerance * (std::abs(value) + std::sqrt(kDepth)))
          continue;
        findings_.errors.push_back(fmt::format(
            "linear in {} gives {:.7g} where {:.7g} is right, at row {} and column {} of {} x {}",
            name_of(type_), actual[column], value, row, column, side, side));
        return;
      }
    }
  }

  void norms() {
    const Matrix x = random(rows_, width_);
    const Matrix other = random(rows_, width_);
    const Matrix w = random(width_, 1);
    Attributes attributes{.eps = 1e-5F};
    ask(OpKind::rms_norm, {x, w}, {unwritten(x)}, attributes);
    ask(OpKind::add_rms_norm, {x, other, w}, {unwritten(x), unwritten(x)}, attributes);
    ask(OpKind::rms_norm_backward, {other, x, w}, {unwritten(x), random(width_, 1, DType::f32)},
        attributes);
    attributes.heads = kHeads;
    const Matrix qkv = random(rows_, kHeads.qkv_columns());
    const Matrix head_w = random(kHeads.size, 1);
    const Matrix dhead_w = random(kHeads.size, 1, DType::f32);
    ask(OpKind::qk_norm, {qkv, head_w, head_w}, {unwritten(qkv)}, attributes);
    ask(OpKind::qk_norm_backward, {random(rows_, qkv.columns), qkv, head_w, head_w},
        {unwritten(qkv), dhead_w, dhead_w}, attributes);
  }

  void elementwise() {
    const Matrix x = random(rows_, width_);
    const Matrix wide = random(rows_, 2 * width_);
    ask(OpKind::add, {x, random(rows_, width_)}, {unwritten(x)});
    ask(OpKind::add_bias, {x, random(width_, 1)}, {unwritten(x)});
    ask(OpKind::bias_gradient, {x}, {random(width_, 1, DType::f32)});
    ask(OpKind::swiglu, {wide}, {unwritten(x)});
    ask(OpKind::swiglu_backward, {x, wide}, {unwritten(wide)});
    ask(OpKind::convert, {x}, {reference::filled(rows_, width_, DType::f32, NAN)});
    ask(OpKind::zero, {}, {x});
  }

  void attention() {
    const Attributes attributes{.heads = kHeads, .seq_len = length_, .deterministic = true};
    const Matrix qkv = random(rows_, kHeads.qkv_columns());
    const Matrix dy = random(rows_, kHeads.query_columns());
    const Matrix table = random(length_, kHeads.size, DType::f32);
    ask(OpKind::rope, {qkv, table}, {unwritten(qkv)}, attributes);
    ask(OpKind::rope_backward, {qkv, table}, {unwritten(qkv)}, attributes);
    const Matrix log_totals =
        reference::filled(int64_t{2} * kHeads.query, length_, DType::f32, NAN);
    const Matrices forward =
        ask(OpKind::attention, {qkv}, {unwritten(dy), log_totals}, attributes, 2);
    ask(OpKind::attention_backward, {dy, qkv, forward[0], forward[1]}, {unwritten(qkv)}, attributes,
        10);
    ask(OpKind::cached_attention, {qkv, scalars({.position = 3})},
        {unwritten(dy), random(rows_ + 3, 2 * kHeads.key_columns())},
        {.heads = kHeads, .seq_len = 2 * length_});
  }

  void loss() {
    const Matrix logits = random(rows_, width_);
    ask(OpKind::softmax_stats, {logits, ids()},
        {reference::filled(1, rows_ * kRowStatsFloats, DType::f32, NAN)});
    ask(OpKind::cross_entropy, {logits, ids(), scalars({.loss_scale = 0.25F})},
        {zero_totals(), unwritten(logits)});
  }

  void update() {
    const int64_t size = rows_ * width_;
    const Matrix gradient = random(size, 1, DType::f32);
    const Matrix settings = scalars({.fixed_limit = 100,
                                     .clip_scale = 0.5F,
                                     .weight_keep = 0.9F,
                                     .step_size = 0.3F,
                                     .beta2 = 0.95F,
                                     .one_minus_beta1 = 0.1F,
                                     .one_minus_beta2 = 0.05F,
                                     .root_scale = 1.5F,
                                     .eps = 1e-2F,
                                     .outer_lr = 0.7F,
                                     .outer_momentum = 0.9F,
                                     .replica_share = 0.25F});
    ask(OpKind::to_fixed, {gradient, settings},
        {Matrix::of(std::vector<int64_t>(size), DType::i64), zero_totals()});
    ask(OpKind::sum_squares, {gradient}, {zero_totals()});
    Matrices state = {random(size, 1, DType::f32), random(size, 1, DType::f32),
                      reference::filled(size, 1, DType::f32, 0.5)};
    if (type_ != DType::f32) state.push_back(reference::filled(size, 1, type_, NAN));
    ask(OpKind::adamw, {gradient, settings}, state, {.decays = true});
    ask(OpKind::outer_update, {settings}, state);
  }

  static constexpr Heads kHeads{2, 1, 32};

  const Backend& backend_;
  std::unique_ptr<Device> device_;
  DType type_;
  int32_t length_;
  int64_t rows_;
  int64_t width_;
  uint64_t draws_ = 0;
  SelfTestResult findings_;
};

}  // namespace

SelfTestResult run_self_test(const Backend& backend, int index, DType type, int scale) {
  return SelfTest(backend, index, type, scale).take();
}

}  // namespace grappe
