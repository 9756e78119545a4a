// Keeps the tensors that Grappe does not train in the run directory, so that an export can pass
// them on without the folder that the run started from.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "checkpoint/run_directory.h"
#include "interop/tensor_views.h"

namespace grappe {

// Does nothing if there are none, or if the directory has them already.
void store_untrained(std::span<const FileTensor> tensors, const RunDirectory& directory);
std::vector<FileTensor> open_untrained(const RunDirectory& directory);

}  // namespace grappe
