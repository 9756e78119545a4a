#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "backend/device.h"
#include "backend/reference/reference.h"

namespace grappe::test {

// A back end in one setting. Its variants must agree to the bit: thread counts, or thread orders.
struct OpTarget {
  std::string name;
  std::function<std::vector<std::unique_ptr<Backend>>()> make_variants;
  bool is_host_memory = true;
};
std::vector<OpTarget> op_targets();

using reference::filled;
using reference::Matrices;
using reference::Matrix;
using reference::scalars;
using reference::unwritten;
using reference::zero_totals;

// Runs one op with guards around each operand and garbage in the workspace.
class OpTest : public testing::TestWithParam<std::tuple<OpTarget, DType>> {
 protected:
  OpTest() : variants_(std::get<0>(GetParam()).make_variants()) {}

  static DType type() { return std::get<1>(GetParam()); }
  // Normal, and exact in the type.
  Matrix random(int64_t rows, int64_t columns, double deviation = 1) {
    return random(rows, columns, type(), deviation);
  }
  Matrix random(int64_t rows, int64_t columns, DType in_type, double deviation = 1);

  // `outputs` are their values before. Also runs it in place where the op allows, or where
  // `shared` names an input and an output that may be one.
  std::vector<Matrix> run(const Op& op, const std::vector<Matrix>& inputs,
                          const std::vector<Matrix>& outputs, std::pair<int, int> shared = {-1, 0});

  // Also holds each output to the plain fp64 loops.
  Matrices expect_reference(const Op& op, const Matrices& inputs, const Matrices& outputs,
                            double slack = 1);

  // Within the rounding of the output's type, times `slack`.
  static void expect_close(const Matrix& actual, const Matrix& expected, double slack = 1);

  const Backend& backend() const { return *variants_.front(); }

 private:
  std::vector<std::unique_ptr<Backend>> variants_;
  uint64_t draws_ = 0;
};

}  // namespace grappe::test
