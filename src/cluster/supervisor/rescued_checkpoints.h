// Emergency checkpoints that could not go to their run directory, and lie on this machine instead.
#pragma once

#include <string>

#include "checkpoint/run_directory.h"

namespace grappe {

// A new folder under `parent`, which records the run that it belongs to.
Path make_rescue_folder(const Path& parent, const RunDirectory& run, int64_t step);

// The shell command that copies the checkpoint back.
std::string copy_back_command(const Path& rescued, const RunDirectory& run);

// Warns of each one that is newer than the run's own checkpoints.
void warn_of_rescued_checkpoints(const RunDirectory& run);

}  // namespace grappe
