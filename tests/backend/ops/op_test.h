// Declares the fixture of the op tests, which all back ends share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "backend/device.h"
#include "backend/reference/reference.h"

namespace grappe::test {

// A back end in one configuration. Its variants, which differ in thread count or thread order, must
// give bitwise equal results.
struct OpTarget {
  std::string name;
  std::function<std::vector<std::unique_ptr<Backend>>()> make_variants;
  bool is_host_memory = true;
  bool differs_only_in_bf16 = false;  // from another target
};
std::vector<OpTarget> op_targets();

using reference::filled;
using reference::Matrices;
using reference::Matrix;
using reference::scalars;
using reference::unwritten;
using reference::zero_totals;

// Runs one op with guard bytes around each operand and garbage in the workspace.
class OpTest : public testing::TestWithParam<std::tuple<OpTarget, DType>> {
 protected:
  OpTest() : variants_(std::get<0>(GetParam()).make_variants()) {}

  void SetUp() override {
    if (std::get<0>(GetParam()).differs_only_in_bf16 && type() != DType::bf16)
      GTEST_SKIP() << "another target runs the same code";
  }

  static DType type() { return std::get<1>(GetParam()); }
  // Returns normally distributed values that the type represents exactly.
  Matrix random(int64_t rows, int64_t columns, double deviation = 1) {
    return random(rows, columns, type(), deviation);
  }
  Matrix random(int64_t rows, int64_t columns, DType in_type, double deviation = 1);

  // `outputs` holds the outputs' initial values. Also runs the op in place where it allows that, or
  // where `shared` names an input and an output that may alias.
  std::vector<Matrix> run(const Op& op, const std::vector<Matrix>& inputs,
                          const std::vector<Matrix>& outputs, std::pair<int, int> shared = {-1, 0});

  // Like run(), and also compares each output with the fp64 reference.
  Matrices expect_reference(const Op& op, const Matrices& inputs, const Matrices& outputs,
                            double slack = 1);

  // The tolerance is the rounding error of the output's type, times `slack`.
  static void expect_close(const Matrix& actual, const Matrix& expected, double slack = 1);

  const Backend& backend() const { return *variants_.front(); }

 private:
  std::vector<std::unique_ptr<Backend>> variants_;
  uint64_t draws_ = 0;
};

}  // namespace grappe::test
