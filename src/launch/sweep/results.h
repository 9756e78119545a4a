// Formats a sweep's results as a text table or as CSV.
#pragma once

#include "launch/sweep/sweep.h"

namespace grappe::sweep {

// A header row, and then a row for each trial, best first.
using Results = std::vector<std::vector<std::string>>;
Results results_of(const Sweep& sweep);

std::string as_table(const Results& results);
std::string as_csv(const Results& results);

}  // namespace grappe::sweep
