// Feeds seeded mutations of each fuzz target's example to its reader, as a fast stand-in for
// scripts/fuzz.
#include <gtest/gtest.h>

#include "fuzz/targets.h"
#include "support/samples.h"

namespace grappe::test {
namespace {

TEST(Readers, AcceptOrRejectMutatedInput) {
  for (const FuzzTarget& target : fuzz_targets()) {
    target.read(target.example);
    Dice dice(1);
    int rejected = 0;
    for (int trial = 0; trial < 1500; ++trial) {
      std::string bytes = target.example;
      const auto place = [&] {
        return dice.between(0, static_cast<int>(target.example.size()) - 1);
      };
      const int at = place();
      const int removed = dice.between(0, 3);
      const int copied_from = place();
      bytes.replace(at, removed,
                    dice.flip() ? std::string(1, static_cast<char>(dice.between(0, 255)))
                                : target.example.substr(copied_from, dice.between(0, 8)));
      try {
        target.read(bytes);
      } catch (const InputError&) {
        ++rejected;
      } catch (const std::exception& error) {
        ADD_FAILURE() << target.name << " threw " << error.what() << " on " << bytes;
      }
    }
    EXPECT_GT(rejected, 500) << target.name;
  }
}

}  // namespace
}  // namespace grappe::test
