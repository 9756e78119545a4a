#pragma once

#include "base/json.h"
#include "io/child_process.h"
#include "runtime/shared_memory_rendezvous.h"

namespace grappe {

// A question that a child process answers. A process that has started CUDA or NVML cannot fork
// workers that use them, and a sick device may hang or crash whoever asks.
class SubprocessCall {
 public:
  // The caller must have no other thread.
  explicit SubprocessCall(const std::function<Json()>& ask);

  // Throws what the child threw, or how it ended, or that it took longer than this.
  Json answer(double wait_s);

 private:
  SharedMemoryRendezvous rendezvous_{size_t{1} << 20};
  ChildProcess child_;
};

}  // namespace grappe
