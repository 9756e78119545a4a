// Schedules the items dynamically with OpenMP, with subnormal floats flushed to zero.
#include "backend/cpu/thread_team.h"

#include <omp.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif
#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

namespace grappe::cpu {
namespace {

// Subnormal floats cost x86 processors a hundred cycles each, and softmax tails are full of them.
class FlushSubnormals {
 public:
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
#if defined(__x86_64__)
  FlushSubnormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | kFlushResultsAndInputs); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResultsAndInputs = 0x8040;
  unsigned saved_;
#else
  FlushSubnormals() = default;
#endif
};

// ThreadSanitizer cannot see how OpenMP's runtime starts and joins threads, so it is told.
#if defined(__SANITIZE_THREAD__)
void annotate_release(const void* token) { __tsan_release(const_cast<void*>(token)); }
void annotate_acquire(const void* token) { __tsan_acquire(const_cast<void*>(token)); }
#else
void annotate_release(const void* /*token*/) {}
void annotate_acquire(const void* /*token*/) {}
#endif

}  // namespace

[[gnu::no_sanitize_thread]] void ThreadTeam::run(int64_t count, const void* body,
                                                 Thunk thunk) const {
  if (size_ == 1 || count <= 1) {
    omp_set_num_threads(1);  // or a library called from here would plan for threads of its own
    [[maybe_unused]] const FlushSubnormals flush;
    for (int64_t item = 0; item < count; ++item) thunk(body, item, 0);
    return;
  }
  const void* start = this;
  const void* end = body;
  annotate_release(start);
#pragma omp parallel num_threads(size_)
  {
    annotate_acquire(start);
    [[maybe_unused]] const FlushSubnormals flush;
    omp_set_num_threads(1);
    const int thread = omp_get_thread_num();
#pragma omp for schedule(dynamic) nowait
    for (int64_t item = 0; item < count; ++item) thunk(body, item, thread);
    annotate_release(end);
  }
  annotate_acquire(end);
}

}  // namespace grappe::cpu
