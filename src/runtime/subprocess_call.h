// Calls a function in a child process, and returns its result as JSON.
#pragma once

#include "base/json.h"
#include "io/child_process.h"
#include "runtime/shared_memory_rendezvous.h"

namespace grappe {

// A process that has initialised CUDA or NVML cannot fork workers that use them, and a faulty
// device may hang or crash the process that queries it. So such queries run in a child.
class SubprocessCall {
 public:
  // The caller must have no other thread.
  explicit SubprocessCall(const std::function<Json()>& function);

  // Waits for the result. Throws the child's error, or how it exited, or that the timeout passed.
  Json answer(double timeout_s);

 private:
  SharedMemoryRendezvous rendezvous_{size_t{1} << 20};
  ChildProcess child_;
};

}  // namespace grappe
