// A run directory's run.json, which marks it as one and gives its format's version.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "config/run_config.h"
#include "io/location.h"

namespace grappe {

constexpr int kRunDirectoryVersion = 2;

// The default settings of `grappe eval`. If `held_out` is set, it evaluates on that fraction of the
// `eval` sources.
struct EvaluationDefaults {
  struct Phase {
    int64_t start = 0;  // it applies to the steps after this one
    DataSection data{};
  };

  DataSection first{};
  std::vector<Phase> later_phases{};

  const DataSection& at_step(int64_t step) const;
};

struct RunDescription {
  std::string id;  // tells this run's exports from those of others
  EvaluationDefaults evaluation_defaults{};
};

std::string encode_run_description(const RunDescription& description);
// Reads any supported format version.
RunDescription read_run_description(const Location& file);

}  // namespace grappe
