#pragma once

#include "base/json.h"
#include "launch/submission.h"

namespace grappe::k8s {

// JSON, which kubectl reads as it does YAML, and in which any text stays text.
struct Manifests {
  Json job;     // that stands for the run: see roles.h
  Json others;  // an array: the run file, perhaps an etcd, and last the workers' Job
  int user = 0;
  bool is_volume_here = false;  // the run file's folder is one of the volume's

  std::string text() const;
};

Manifests make_manifests(const Submission& submission, const RunConfig& config);
Json list_of(const Json& items);

}  // namespace grappe::k8s
