// A branch is a run directory that begins with a checkpoint of another.
#pragma once

#include <optional>

#include "checkpoint/run_directory.h"

namespace grappe {

// Returns the step. The new directory appears whole or not at all, and needs nothing of its parent.
int64_t make_branch(const RunDirectory& parent, std::optional<int64_t> step, const Path& out);

// The step that the run branched off at, if it is a branch.
std::optional<int64_t> branch_step(const RunDirectory& run);

// The parent's settings.toml. It is absent where the parent had none.
Location parent_settings_file(const RunDirectory& run);
// The file, named by its hash, with the positions of the tokens seen before the branch.
Location seen_tokens_file(const RunDirectory& run, const std::string& hash);

}  // namespace grappe
