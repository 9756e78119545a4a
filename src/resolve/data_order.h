// Finds the order in which a run takes its samples, also where a branch has changed the data.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "data/sampler.h"
#include "resolve/stored_run.h"

namespace grappe {

// The files that say which tokens of a source were trained on in another form, by their hashes. New
// ones stay in memory until the run has its directory.
class SeenFiles {
 public:
  explicit SeenFiles(RunDirectory directory) : directory_(std::move(directory)) {}

  std::string read(const std::string& hash) const;
  // Returns the hash.
  std::string add(const std::string& bytes);
  void write_to(const RunDirectory& target) const;

 private:
  RunDirectory directory_;
  std::map<std::string, std::string> added_;
};

// The order that the stored run has for this data, or else that of a new run.
DataOrder stored_order(const StoredRun& stored, const Dataset& data);

struct ParentData {
  Dataset data;
  DataSection section;
};

// For a new phase, or a new branch whose DataSpec differs from its parent's. Data that both have
// continues where the parent stopped. `load_parent` is called only if some of it is cut or joined
// differently, and may reject.
DataOrder branch_order(const StoredRun& stored, const RunConfig& config, const Dataset& data,
                       const DataSpec& spec, SeenFiles& files,
                       const std::function<ParentData()>& load_parent);

std::vector<SourceStart> starts_of(const DataOrder& order, const Dataset& data,
                                   const DataSection& section, const SeenFiles& files);

}  // namespace grappe
