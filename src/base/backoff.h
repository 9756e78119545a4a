#pragma once

#include <algorithm>
#include <cmath>

#include "base/stopwatch.h"

namespace grappe {

// The pause after that many failures in a row. A live run tries everything again at this pace.
inline double backoff_seconds(int failures, double most_s) {
  constexpr double kFirstSeconds = 0.25;
  return failures <= 0 ? 0
                       : std::min(most_s, std::ldexp(kFirstSeconds, std::min(failures, 30) - 1));
}

// When to try a failed thing again.
class Backoff {
 public:
  explicit Backoff(double most_s) : most_s_(most_s) {}

  void on_failure() {
    ++failures_;
    since_failure_ = {};
  }
  void on_success() { failures_ = 0; }

  bool has_failed() const { return failures_ > 0; }
  bool is_due() const { return since_failure_.seconds() >= backoff_seconds(failures_, most_s_); }

 private:
  double most_s_;
  int failures_ = 0;
  Stopwatch since_failure_;
};

}  // namespace grappe
