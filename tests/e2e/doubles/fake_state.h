// Reads the state of the fake GPUs, which are the folders gpu0, gpu1 and so on in $FAKE_GPUS. The
// files in a folder hold that GPU's sensor readings and faults.
#pragma once

#include "base/text.h"
#include "io/system.h"

namespace grappe::test {

inline Path fake_folder(int64_t index) {
  return Path(environment("FAKE_GPUS")) / ("gpu" + std::to_string(index));
}

inline std::optional<int64_t> fake_number(int64_t index, const char* file) {
  return parse_integer(first_line(fake_folder(index) / file));
}

}  // namespace grappe::test
