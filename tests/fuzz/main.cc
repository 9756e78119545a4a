// Defines libFuzzer's entry points. $GRAPPE_FUZZ_TARGET names the reader to fuzz, and its example
// is written to the folder $GRAPPE_FUZZ_CORPUS as a seed.

#include "base/error.h"
#include "fuzz/targets.h"
#include "io/system.h"

namespace {

grappe::test::FuzzTarget chosen_target() {
  for (const grappe::test::FuzzTarget& target : grappe::test::fuzz_targets()) {
    if (target.name == grappe::environment("GRAPPE_FUZZ_TARGET")) return target;
  }
  grappe::fail("GRAPPE_FUZZ_TARGET names no target");
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  grappe::write_file_atomically(grappe::Path(grappe::environment("GRAPPE_FUZZ_CORPUS")) / "example",
                                chosen_target().example);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const grappe::test::FuzzTarget target = chosen_target();
  try {
    target.read({reinterpret_cast<const char*>(data), size});
  } catch (const grappe::InputError&) {
    return 0;
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
