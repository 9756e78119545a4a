// Ranks see requests and clocks at different times, so they sum their votes and all act on the
// sums.
#pragma once

#include <array>
#include <cstdint>

namespace grappe {

// Every field is an int64_t, since the struct is all-reduced as an array.
struct Votes {
  int64_t pause = 0;
  int64_t save = 0;
  int64_t no_snapshot = 0;
  int64_t evaluate = 0;
  int64_t audit = 0;
  int64_t exchange_telemetry = 0;
  int64_t trace = 0;
  int64_t timeline = 0;
  int64_t meters = 0;  // ranks that measure their power
  int64_t milliwatts = 0;
  int64_t await_logs = 0;
};

using VoteArray = std::array<int64_t, sizeof(Votes) / sizeof(int64_t)>;

}  // namespace grappe
