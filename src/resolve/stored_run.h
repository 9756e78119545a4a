// What a run's newest checkpoint says was decided for it.
#pragma once

#include <cstdint>
#include <optional>

#include "checkpoint/run_directory.h"

namespace grappe {

struct StoredRun {
  explicit StoredRun(const RunDirectory& directory);
  StoredRun() = default;

  bool exists() const { return spec.has_value(); }

  std::optional<RunSpec> spec;  // absent where there is no checkpoint
  int64_t step = 0;
  // The learning rate of that step, where the spec's schedule does not give it.
  std::optional<double> logged_lr;
  bool is_branch = false;
  bool is_new_branch = false;  // it has no checkpoint of its own yet
};

}  // namespace grappe
