// The table lives in an anonymous shared mapping, which forked workers inherit.
#include "runtime/telemetry.h"

#include <sys/mman.h>

#include "base/error.h"

namespace grappe {

std::shared_ptr<TelemetryTable> make_shared_telemetry() {
  void* memory = ::mmap(nullptr, sizeof(TelemetryTable), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {new (memory) TelemetryTable,
          [](TelemetryTable* table) { ::munmap(table, sizeof(TelemetryTable)); }};
}

}  // namespace grappe
