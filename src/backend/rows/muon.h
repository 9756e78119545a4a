// The row kernels of Muon.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "backend/rows/row_tools.h"
#include "ir/step_values.h"

namespace grappe::rows {

// A gradient in fp32, or in exact mode's fixed point.
class Gradients {
 public:
  explicit Gradients(const Operand& x) : data_(x.data), is_fixed_(x.type == DType::i64) {}

  GRAPPE_ROW_CODE float operator()(int64_t at) const {
    if (!is_fixed_) return reinterpret_cast<const float*>(data_)[at];
    return static_cast<float>(reinterpret_cast<const int64_t*>(data_)[at]) / kGradientUnitsPerOne;
  }

 private:
  const std::byte* data_;
  bool is_fixed_;
};

GRAPPE_ROW_CODE inline float blended(float momentum, float gradient, float kept) {
  return gradient + kept * (momentum - gradient);
}

template <class Runner>
void run(const ops::MuonLookahead& op, const Launch& launch, const Runner& runner) {
  const Gradients gradient(launch.inputs[0]);
  const auto* momentum = launch.inputs[1].as<const float>();
  const auto* totals = launch.inputs[2].as<const StepTotals>();
  const Floats stack(launch.outputs[0]);
  const int64_t size = launch.inputs[0].size();
  runner(op.window.lines(size), [=] GRAPPE_ROW_CODE(int64_t line, Runner::Lanes lanes) {
    const float clip = clip_scale(op.clip_norm, sqrt(totals->squared_norm()));
    const Range elements = op.window.elements_of(line, size);
    const int64_t first = op.window.index_in_stack(elements.begin);
    const int64_t stride = op.window.stride();
    for (int64_t i = lanes.index(); i < elements.size(); i += lanes.count()) {
      const float g = clip * gradient(elements.begin + i);
      const float next = blended(momentum[elements.begin + i], g, op.momentum);
      stack.set(0, first + i * stride, blended(next, g, op.momentum));
    }
  });
}

template <class Runner>
void run(const ops::NormalizeMatrices& op, const Launch& launch, const Runner& runner) {
  constexpr int kSums = 4;  // so that one addition need not wait for the last
  const Floats x(launch.inputs[0]);
  const Floats y(launch.outputs[0]);
  auto* squares = launch.outputs[1].as<float>();
  auto* offsets = launch.outputs[2].as<int32_t>();
  const int64_t rows = launch.inputs[0].rows / op.matrices;
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    std::array<float, kSums> sums{};
    for (int64_t i = kSums * lanes.index(); i < x.columns(); i += kSums * lanes.count()) {
      for (int j = 0; j < kSums; ++j)
        sums[j] += i + j < x.columns() ? x(row, i + j) * x(row, i + j) : 0;
    }
    const float sum = lanes.sum(sums[0] + sums[1] + sums[2] + sums[3]);
    if (lanes.index() > 0) return;
    squares[row] = sum;
    if (row == 0) offsets[0] = 0;
    if ((row + 1) % rows == 0) offsets[(row + 1) / rows] = static_cast<int32_t>(row + 1);
  });
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    const float* of_matrix = squares + row / rows * rows;
    float sum = 0;
    for (int64_t i = lanes.index(); i < rows; i += lanes.count()) sum += of_matrix[i];
    const float scale = 1 / fmaxf(sqrtf(lanes.sum(sum)), ops::NormalizeMatrices::kLeastNorm);
    set_run(lanes, y, row, 0, x.columns(), [&](int64_t i) { return scale * x(row, i); });
  });
}

template <class Runner>
void run(const ops::NewtonSchulzFactor& /*op*/, const Launch& launch, const Runner& runner) {
  using Factor = ops::NewtonSchulzFactor;
  const Floats gram(launch.inputs[0]);
  const Floats square(launch.inputs[1]);
  const Floats factor(launch.outputs[0]);
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    const int64_t diagonal = row % gram.columns();
    set_run(lanes, factor, row, 0, gram.columns(), [&](int64_t i) {
      return Factor::kB * gram(row, i) + Factor::kC * square(row, i) +
             (i == diagonal ? Factor::kA : 0);
    });
  });
}

template <class Runner>
void run(const ops::TakeFromStack& op, const Launch& launch, const Runner& runner) {
  const Floats stack(launch.inputs[0]);
  const Floats out(launch.outputs[0]);
  const int64_t size = launch.outputs[0].size();
  runner(op.window.lines(size), [=] GRAPPE_ROW_CODE(int64_t line, Runner::Lanes lanes) {
    const Range elements = op.window.elements_of(line, size);
    const int64_t first = op.window.index_in_stack(elements.begin);
    const int64_t stride = op.window.stride();
    set_run(lanes, out, 0, elements.begin, elements.size(),
            [&](int64_t i) { return stack(0, first + i * stride); });
  });
}

template <class Runner>
void run(const ops::MuonUpdate& op, const Launch& launch, const Runner& runner) {
  constexpr int64_t kItemElements = 1024;
  const Gradients gradient(launch.inputs[0]);
  const Floats direction(launch.inputs[1]);
  const auto* scalars = launch.inputs[2].as<const StepScalars>();
  auto* weights = launch.outputs[0].as<float>();
  auto* momentum = launch.outputs[1].as<float>();
  uint16_t* bf16 = launch.outputs.size() > 2 ? launch.outputs[2].as<uint16_t>() : nullptr;
  const int64_t size = launch.inputs[0].size();
  runner(ceil_div(size, kItemElements), [=] GRAPPE_ROW_CODE(int64_t item, Runner::Lanes lanes) {
    const StepScalars s = *scalars;
    const Range elements = Range{item, item + 1}.scaled(kItemElements).intersect({0, size});
    for (int64_t i = elements.begin + lanes.index(); i < elements.end; i += lanes.count()) {
      momentum[i] = blended(momentum[i], s.clip_scale * gradient(i), op.momentum);
      weights[i] = weights[i] * s.weight_keep - s.lr * op.lr_scale * direction(0, i);
      if (bf16 != nullptr) bf16[i] = float_to_bf16(weights[i]);
    }
  });
}

}  // namespace grappe::rows
