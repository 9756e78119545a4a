// The CPU's team for backend/chunked_delta_rule.h: one thread, with the matmul of tiles.
#include "backend/chunked_delta_rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/delta_rule.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/tile_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

// The compiler inlines the bodies here, and so vectorizes them for this instruction set.
class DeltaThread {
 public:
  explicit DeltaThread(float* spare) : spare_(spare) {}

  template <class Body>
  static HWY_NOINLINE void each(Scratch m, Body body) {
    for (int i = 0; i < m.rows; ++i) {
#pragma omp simd
      for (int j = 0; j < m.columns; ++j) body(i, j);
    }
  }
  template <class Body>
  static void each_row(int rows, const Body& body) {
    for (int i = 0; i < rows; ++i) body(i);
  }
  template <class Term, class Use>
  static HWY_NOINLINE void sum_rows(Scratch m, Term term, Use use) {
    for (int i = 0; i < m.rows; ++i) {
      std::array<float, kLanes> sums{};
      int first = 0;
      for (; first + kLanes <= m.columns; first += kLanes) {
#pragma omp simd
        for (int j = 0; j < kLanes; ++j) sums[j] += term(i, first + j);
      }
      for (int j = first; j < m.columns; ++j) sums[j - first] += term(i, j);
      use(i, sum_of(load(sums.data())));
    }
  }
  template <class T>
  static void read(const T* from, int64_t stride, Scratch m) {
    for (int i = 0; i < m.rows; ++i) copy_converted(from + i * stride, m.columns, &m(i, 0));
  }
  template <class T>
  static void write(Scratch m, T* to, int64_t stride) {
    for (int i = 0; i < m.rows; ++i) copy_converted(&m(i, 0), m.columns, to + i * stride);
  }

  HWY_NOINLINE void multiply(Scratch a, Scratch b, Scratch c, bool accumulate) const {
    if (b.is_transposed) {
      const Scratch copy{spare_, b.columns, b.rows, DeltaRuleScratch::stride_of(b.rows)};
      each(copy, [=](int i, int j) { copy(i, j) = b(j, i); });
      b = copy;
    }
    const Strided left{a.data, a.stride, 1};
    Lookahead none;
    multiply_tiles<Fp32Words>({.a = a.is_transposed ? left.transposed() : left,
                               .b = {b.data, b.stride},
                               .c = {c.data, c.stride},
                               .rows = c.rows,
                               .columns = c.columns,
                               .words = b.rows,
                               .accumulate = accumulate},
                              none);
  }

  // By forward substitution.
  void invert(Scratch a, Scratch t) const {
    each(t, [=](int i, int j) { t(i, j) = i == j ? 1 : 0; });
    for (int i = 1; i < t.rows; ++i)
      multiply({&a(i, 0), 1, i, a.stride}, {t.data, i, i, t.stride}, {&t(i, 0), 1, i, t.stride},
               true);
  }

 private:
  float* spare_;
};

template <class T>
void delta_rule(const Launch& launch, const ThreadTeam& team) {
  const DeltaRuleOperands operands(launch);
  const int64_t floats = DeltaRuleScratch(operands.op.heads, nullptr).floats();
  team.for_each(operands.items, [&](int64_t item, int thread) HWY_ATTR {
    float* memory = reinterpret_cast<float*>(launch.workspace) + thread * floats;
    std::fill_n(memory, floats, 0.0F);  // garbage in the rows' padding could be subnormal, and slow
    const DeltaRuleScratch scratch(operands.op.heads, memory);
    const auto run = operands.is_backward ? run_delta_rule<T, true, DeltaThread>
                                          : run_delta_rule<T, false, DeltaThread>;
    run(operands, scratch, DeltaThread(scratch.spare()), item);
  });
}

GRAPPE_TYPED_KERNEL(delta_rule, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(delta_rule)

int64_t delta_rule_workspace(const Launch& launch, int threads) {
  const DeltaRuleScratch scratch(launch.op.forward<ops::DeltaRule>().heads, nullptr);
  return threads * scratch.floats() * size_of(DType::f32);
}

}  // namespace grappe::cpu
#endif
