#pragma once

#include <optional>

#include "checkpoint/run_directory.h"

namespace grappe {

// What a run's newest checkpoint says of the settings that were decided for it.
struct StoredRun {
  explicit StoredRun(const RunDirectory& directory);
  StoredRun() = default;

  bool exists() const { return newest.has_value(); }
  int64_t step() const { return newest ? newest->step() : 0; }
  // Null where the record has no such part.
  const Json& part(std::string_view name) const;

  std::optional<Checkpoint> newest;  // its manifest alone
  bool is_branch = false;
  bool is_new_branch = false;  // it has no checkpoint of its own yet
  Json resolved;               // see resolved_record
};

}  // namespace grappe
