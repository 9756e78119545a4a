// Row kernels are the light ones, which are written once for the CPU and the GPU. Each is a
// function run(op, launch, runner). It calls runner(items, body), and the back end then calls
// body(item, lanes) for each item: on one thread of the CPU, or on the lanes of a warp or a block.
//
// Lanes have index() and count() to divide a loop, add() for integers that all items share, and
// the reductions sum(), max(), min() and tally(), which all lanes must call together.
#pragma once

#include <array>
#include <cstdint>

#include "backend/device.h"

namespace grappe::rows {

#ifdef __CUDACC__
#define GRAPPE_ROW_CODE __device__
#else
#define GRAPPE_ROW_CODE
#endif

// Of the lanes for which something holds: how many come before this one, and how many there are.
struct Tally {
  int before;
  int all;
};

// An operand in fp32 or bf16.
class Floats {
 public:
  explicit Floats(const Operand& x)
      : data_(x.data), columns_(x.columns), is_bf16_(x.type == DType::bf16) {}

  constexpr int64_t columns() const { return columns_; }
  GRAPPE_ROW_CODE float operator()(int64_t row, int64_t column = 0) const {
    const int64_t at = row * columns_ + column;
    return is_bf16_ ? bf16_to_float(reinterpret_cast<const uint16_t*>(data_)[at])
                    : reinterpret_cast<const float*>(data_)[at];
  }
  GRAPPE_ROW_CODE void set(int64_t row, int64_t column, float value) const {
    const int64_t at = row * columns_ + column;
    if (is_bf16_) {
      reinterpret_cast<uint16_t*>(data_)[at] = float_to_bf16(value);
    } else {
      reinterpret_cast<float*>(data_)[at] = value;
    }
  }

 private:
  std::byte* data_;
  int64_t columns_;
  bool is_bf16_;
};

// Sets `count` columns of a row, from `first` on, to value(0), value(1) and so on.
template <class Lanes, class Value>
GRAPPE_ROW_CODE void set_run(Lanes lanes, Floats to, int64_t row, int64_t first, int64_t count,
                             Value value) {
  for (int64_t i = lanes.index(); i < count; i += lanes.count()) to.set(row, first + i, value(i));
}

// An item of a gradient that sums over rows takes this many columns.
constexpr int64_t kSummedColumns = 16;

// out[column] is the sum of term(row, column) over the rows, for up to kSummedColumns columns.
template <class Lanes, class Term>
GRAPPE_ROW_CODE void sum_columns(Lanes lanes, Range rows, Range columns, bool accumulate,
                                 float* out, Term term) {
  std::array<float, kSummedColumns> sums{};
  for (int64_t row = rows.begin + lanes.index(); row < rows.end; row += lanes.count()) {
    for (int64_t i = 0; i < kSummedColumns; ++i)
      sums[i] += i < columns.size() ? term(row, columns.begin + i) : 0;
  }
  for (int64_t i = 0; i < kSummedColumns; ++i) {
    const float sum = lanes.sum(sums[i]);
    if (lanes.index() > 0 || i >= columns.size()) continue;
    out[columns.begin + i] = accumulate ? out[columns.begin + i] + sum : sum;
  }
}

constexpr Range summed_columns(int64_t tile, int64_t width) {
  return Range{tile, tile + 1}.scaled(kSummedColumns).intersect({0, width});
}

}  // namespace grappe::rows
