// A run directory's run.json, which marks it as one and gives its format's version.
#pragma once

#include <string>

#include "config/run_config.h"
#include "io/location.h"

namespace grappe {

constexpr int kRunDirectoryVersion = 2;

struct RunDescription {
  std::string id;  // tells this run's exports from those of others
  // The default settings of `grappe eval`. If `held_out` is set, it evaluates on that fraction of
  // the `eval` sources.
  DataSection evaluation_defaults{};
};

std::string encode_run_description(const RunDescription& description);
// Reads any supported format version.
RunDescription read_run_description(const Location& file);

}  // namespace grappe
