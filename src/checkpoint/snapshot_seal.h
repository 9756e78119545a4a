// A snapshot's memory is reused, and on a CPU it may be the live state itself. So its last word,
// the seal, says which step it holds.
#pragma once

#include "io/file.h"

namespace grappe {

constexpr int64_t kUnsealed = -1;  // while its contents change

inline int64_t sealed_step(const Readable& snapshot) {
  int64_t step = kUnsealed;
  snapshot.read_at(snapshot.size() - static_cast<int64_t>(sizeof step),
                   std::as_writable_bytes(std::span(&step, 1)));
  return step;
}

}  // namespace grappe
