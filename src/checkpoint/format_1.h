// The migration from format 1 of the run directory and the checkpoint. No other code knows that
// format. Its files are read as they are, and never rewritten in place, except for run.json when
// the run resumes.
#pragma once

#include <string>

#include "checkpoint/manifest.h"
#include "checkpoint/run_description.h"

namespace grappe::format_1 {

constexpr int kVersion = 1;

// Rejects a manifest that has this version's number, and fields that its release did not write.
void require_released(const Json& manifest, const std::string& origin);
Manifest read_manifest(const Json& manifest, const OpenShard& open_shard);
RunDescription read_run_description(const Json& description, const Path& run_directory);
// Returns the generation's last rank assignment as format 2 encodes it, or "" if it has none.
std::string read_last_assignment(const Path& generation_folder);

[[noreturn]] void reject_unreleased(const std::string& origin);

}  // namespace grappe::format_1
