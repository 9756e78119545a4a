// The changes to a run file that make training take less memory.
#pragma once

#include <string>
#include <vector>

#include "plan/workload.h"

namespace grappe {

struct LeanerWork {
  std::string settings;  // as a run file has them
  Workload work;
};

// Each list goes from the mildest change to the strongest of its kind.
std::vector<std::vector<LeanerWork>> leaner_work(const Workload& work);

}  // namespace grappe
