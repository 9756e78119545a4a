// A run directory's run.json, which marks it as one and gives its format's version.
#pragma once

#include <string>

#include "config/run_config.h"

namespace grappe {

constexpr int kRunDirectoryVersion = 2;

struct RunDescription {
  std::string id;  // tells this run's exports from those of others
  // What `grappe eval` takes where it is not told otherwise. With held_out, that part of its
  // `eval`.
  DataSection evaluation_defaults{};
};

std::string encode_run_description(const RunDescription& description);
// Of any version that this Grappe reads.
RunDescription read_run_description(const Path& file);

}  // namespace grappe
