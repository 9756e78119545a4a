// Which samples each step takes. A run has one order from its start, and a branch that changes the
// data or the batch begins another.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/sampler.h"
#include "resolve/stored_run.h"

namespace grappe {

struct DataOrder {
  struct Source {
    std::string tokens{};  // their description
    double weight = 1;
    int64_t shuffle = 0;
    int64_t drawn = 0;     // before the first place
    int64_t credited = 0;  // samples that were trained on in another form, and count in its epochs
    std::string seen{};    // the hash of the file that says which those are; or empty

    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Source, tokens, weight, shuffle, drawn, credited, seen)
  };

  int64_t step = 0;    // after which it holds
  int64_t place = 0;   // of the next step's first sample
  int64_t tokens = 0;  // that were trained on until then
  std::vector<Source> sources{};

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(DataOrder, step, place, tokens, sources)

  int64_t place_after(int64_t later_step, int64_t batch) const {
    return place + (later_step - step) * batch;
  }
  int64_t samples_after(int64_t later_step, int64_t batch) const;
  int64_t tokens_after(int64_t later_step, int64_t each_step) const {
    return tokens + (later_step - step) * each_step;
  }
};

// The order that the stored run has for this data, or else that of a new run.
DataOrder stored_order(const StoredRun& stored, const Dataset& data);

struct ParentData {
  Dataset data;
  DataSection section;
};

// For a new branch whose data record differs from its parent's. Data that both have goes on where
// it was. `load_parent` is called only if some of it is cut or joined otherwise, and may reject.
DataOrder branch_order(const StoredRun& stored, const RunConfig& config, const Dataset& data,
                       const Json& data_record, const std::function<ParentData()>& load_parent);

std::vector<SourceStart> starts_of(const DataOrder& order, const Dataset& data,
                                   const DataSection& section, const RunDirectory& directory);

}  // namespace grappe
