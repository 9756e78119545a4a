// Exponential backoff for retries.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/stopwatch.h"

namespace grappe {

// The delay after `failures` failures in a row. A live run uses it for all its retries.
inline double backoff_seconds(int failures, double max_s) {
  constexpr double kFirstSeconds = 0.25;
  if (failures <= 0) return 0;
  return std::min(max_s, std::ldexp(kFirstSeconds, std::min(failures, 30) - 1));
}

// Tracks when a failed operation is due for its next attempt.
class Backoff {
 public:
  explicit Backoff(double max_s) : max_s_(max_s) {}

  void on_failure() {
    ++failures_;
    since_failure_ = {};
  }
  void on_success() { failures_ = 0; }

  bool has_failed() const { return failures_ > 0; }
  bool is_due() const { return since_failure_.seconds() >= backoff_seconds(failures_, max_s_); }

 private:
  double max_s_;
  int failures_ = 0;
  Stopwatch since_failure_;
};

}  // namespace grappe
