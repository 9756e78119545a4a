// Runs the row kernels on the CPU, where an item has one lane.
#include <atomic>

#include "backend/cpu/kernels.h"
#include "backend/rows/row_kernels.h"

namespace grappe::cpu {
namespace {

struct Runner {
  struct Lanes {
    static constexpr int index() { return 0; }
    static constexpr int count() { return 1; }
    template <class T>
    static T sum(T value) {
      return value;
    }
    static float max(float value) { return value; }
    static int32_t min(int32_t value) { return value; }
    static rows::Tally tally(bool holds) { return {.before = 0, .all = holds ? 1 : 0}; }
    static void add(int64_t& total, int64_t amount) {
      std::atomic_ref(total).fetch_add(amount, std::memory_order_relaxed);
    }
  };

  template <class Body>
  void operator()(int64_t items, const Body& body) const {
    team.for_tiles(items, 1 + items / 8 / team.size(), [&](int64_t begin, int64_t end) {
      const Body own = body;  // which no store can alias, so that its loops are vectorized
      for (int64_t item = begin; item < end; ++item) own(item, Lanes());
    });
  }

  const ThreadTeam& team;
};

}  // namespace

void row_kernel(const Launch& launch, const ThreadTeam& team) {
  rows::run_any(launch, Runner{team});
}

}  // namespace grappe::cpu
