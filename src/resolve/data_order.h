// Finds the order in which a run takes its samples, also where a branch has changed the data.
#pragma once

#include <functional>
#include <vector>

#include "data/sampler.h"
#include "resolve/stored_run.h"

namespace grappe {

// The order that the stored run has for this data, or else that of a new run.
DataOrder stored_order(const StoredRun& stored, const Dataset& data);

struct ParentData {
  Dataset data;
  DataSection section;
};

// For a new branch whose DataSpec differs from its parent's. Data that both have continues where
// the parent stopped. `load_parent` is called only if some of it is cut or joined differently, and
// may reject.
DataOrder branch_order(const StoredRun& stored, const RunConfig& config, const Dataset& data,
                       const DataSpec& spec, const std::function<ParentData()>& load_parent);

std::vector<SourceStart> starts_of(const DataOrder& order, const Dataset& data,
                                   const DataSection& section, const RunDirectory& directory);

}  // namespace grappe
