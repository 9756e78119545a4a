// Lists the file readers that the fuzzer and the mutation test exercise.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace grappe::test {

// A reader of users' files. On any bytes it returns, or throws an InputError.
struct FuzzTarget {
  std::string name;
  void (*read)(std::string_view bytes);
  std::string example;  // an input that it accepts
};

std::vector<FuzzTarget> fuzz_targets();

}  // namespace grappe::test
