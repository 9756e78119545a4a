// Builds the Kubernetes manifests of a run.
#pragma once

#include "base/json.h"
#include "launch/submission.h"

namespace grappe::k8s {

// Manifests are JSON. kubectl accepts it as it does YAML, and no string can be misread as another
// type.
struct Manifests {
  Json job;     // the Job that represents the run: see roles.h
  Json others;  // an array: the run file's ConfigMap, etcd if needed, and last the workers' Job
  int user = 0;
  bool is_directory_here = false;  // this machine reaches the run directory as the pods do

  std::string text() const;
};

Manifests make_manifests(const Submission& submission, const RunConfig& config);
Json list_of(const Json& items);

}  // namespace grappe::k8s
