// Turns the --store option into an override of the run file's cluster.store.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace grappe::cli {

// Returns `overrides`, with cluster.store appended if `store` is given.
std::vector<std::string> with_store(std::vector<std::string> overrides,
                                    const std::optional<std::string>& store);

}  // namespace grappe::cli
